"""Certificates, a broker with TLS, SASL and ACLs, and an OAuth token endpoint, all on loopback."""

import base64
import json
import ssl
import subprocess
import threading
import time
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple, Self

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from testbed.broker import Broker, free_ports
from testbed.kafka import Kafka, retrying
from testbed.waiting import wait_until

PASSWORD = "planted-Pa55word"


class Certificates:
    """PEM files in `folder`, each NAME.crt with its NAME.key.

    `ca` has signed `server`, for 127.0.0.1, and `client`. `stranger` has signed itself.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ca = folder / "ca.crt"
        signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
        for name, more in [
            ("ca", "-addext keyUsage=keyCertSign"),
            ("stranger", ""),
            ("server", f"{signed} -addext subjectAltName=IP:127.0.0.1"),
            ("client", signed),
        ]:
            command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
            command += f" -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
            parts = [(folder / f"{name}.{kind}").read_text() for kind in ("key", "crt")]
            (folder / f"{name}.pem").write_text("".join(parts))

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def server_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca)
        context.load_cert_chain(self / "server.pem")
        return context


class Acl(NamedTuple):
    """`resource` is "topic", "group" or "transactional id". A `name` may end in `*`."""

    resource: str
    name: str
    operation: str

    def fields(self, user: str) -> tuple[Any, ...]:
        prefixed = self.name.endswith("*")
        return (
            ResourceType[self.resource.upper().replace(" ", "_")],
            self.name.removesuffix("*"),
            ResourcePatternType.PREFIXED if prefixed else ResourcePatternType.LITERAL,
            f"User:{user}",
            "*",
            AclOperation[self.operation.upper().replace("CONFIGS", "_CONFIGS")],
            AclPermissionType.ALLOW,
        )


class SecuredBroker(Broker):
    """Denies what no ACL allows, but to `admin`, the client's certificate, and plain text.

    `sasl` takes PLAIN, SCRAM and unsigned OAuth tokens over TLS, `mutual` a client's certificate,
    and `sasl_mutual` wants both that and PLAIN. By PLAIN, `admin` and `user0` to `user99` have
    PASSWORD. `renewing` takes SCRAM-SHA-256, and asks for it again every three seconds.
    """

    def __init__(self, directory: Path, certificates: Certificates) -> None:
        self.certificates = certificates
        names = ["PLAINTEXT", "SASL", "MUTUAL", "BOTH", "RENEWING", "CONTROLLER"]
        at = {name: f"127.0.0.1:{port}" for name, port in zip(names, free_ports(6), strict=True)}
        self.sasl, self.mutual, self.sasl_mutual = at["SASL"], at["MUTUAL"], at["BOTH"]
        self.renewing = at["RENEWING"]
        package = "org.apache.kafka.common.security"
        users = ["admin", *(f"user{number}" for number in range(100))]
        plain = " ".join(f'user_{user}="{PASSWORD}"' for user in users)
        modules = {
            "sasl.plain": f"plain.PlainLoginModule required {plain}",
            "both.plain": f"plain.PlainLoginModule required {plain}",
            "sasl.scram-sha-256": "scram.ScramLoginModule required",
            "renewing.scram-sha-256": "scram.ScramLoginModule required",
            "sasl.scram-sha-512": "scram.ScramLoginModule required",
            "sasl.oauthbearer": "oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker"',
        }
        settings = {
            "listeners": ",".join(f"{name}://{address}" for name, address in at.items()),
            "controller.quorum.voters": f"1@{at['CONTROLLER']}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "SASL:SASL_SSL,MUTUAL:SSL,BOTH:SASL_SSL,RENEWING:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.both.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.both.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.renewing.sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "listener.name.renewing.scram-sha-256.connections.max.reauth.ms": 3000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:admin;User:CN=client",
            "num.network.threads": 1,
        }
        for name, module in modules.items():
            settings[f"listener.name.{name}.sasl.jaas.config"] = f"{package}.{module};"
        super().__init__(directory, settings)

    def start(self) -> None:
        super().start()
        self.kafka = Kafka(self.address)

    def login(
        self, user: str = "admin", mechanism: str = "PLAIN", password: str = PASSWORD
    ) -> dict[str, str]:
        """The client properties for `sasl`."""
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.certificates.ca),
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": password,
        }

    def set_scram(self, user: str, mechanism: str, password: str = PASSWORD) -> None:
        """Returns once the password works."""
        kind = ScramCredentialInfo(ScramMechanism[mechanism.replace("-", "_")], 4096)
        change = UserScramCredentialUpsertion(user, kind, password.encode())
        retrying(lambda: self.kafka.admin.alter_user_scram_credentials([change])[user].result())
        # The broker applies changes in order, so a later one that shows proves this one.
        self.allow({user: [Acl("topic", f"mark-{time.time_ns()}", "Describe")]})

    def allow(self, acls: dict[str, list[Acl]]) -> None:
        """Takes each user's ACLs, and returns once they are in force."""
        wanted = [AclBinding(*acl.fields(user)) for user in acls for acl in acls[user]]
        retrying(lambda: [each.result() for each in self.kafka.admin.create_acls(wanted).values()])
        wait_until(lambda: self._acls() >= set(wanted), "the ACLs to be in force")

    def revoke(self, user: str, acls: Iterable[Acl]) -> None:
        doomed = [AclBindingFilter(*acl.fields(user)) for acl in acls]
        retrying(lambda: [each.result() for each in self.kafka.admin.delete_acls(doomed).values()])

    def _acls(self) -> set[AclBinding]:
        wild: list[Any] = [ResourceType.ANY, None, ResourcePatternType.ANY, None, None]
        wild += [AclOperation.ANY, AclPermissionType.ANY]
        every = AclBindingFilter(*wild)
        return set(retrying(lambda: self.kafka.admin.describe_acls(every).result()))


class TokenEndpoint:
    """Gives a client whose secret is PASSWORD a token in its name. As a context, it is running."""

    def __init__(self, certificates: Certificates) -> None:
        self.tokens: list[str] = []
        tokens = self.tokens

        def encoded(part: object) -> str:
            return base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                login = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
                client, _, secret = login.partition(":")
                claims = {
                    "sub": client,
                    "iat": int(time.time()) - 5,
                    "exp": int(time.time()) + 3600,
                }
                tokens.append(token := f"{encoded({'alg': 'none'})}.{encoded(claims)}.")
                is_known = secret == PASSWORD
                reply = {"access_token": token} if is_known else {"error": "invalid_client"}
                body = json.dumps(reply).encode()
                self.send_response(200 if is_known else 401)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = certificates.server_context().wrap_socket(
            self._server.socket, server_side=True
        )
        self.url = f"https://127.0.0.1:{self._server.server_port}/token"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

"""The archive of `make package`, as on a machine that has neither this clone nor conda."""

import asyncio
import contextlib
import http.client
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import tomllib
from pathlib import Path

import pytest
from registry_support import avro, record

from testbed.broker import free_ports
from testbed.lake import Lake
from testbed.postgres import Postgres
from testbed.program import ROOT
from testbed.registry import StubRegistry
from testbed.secured import Certificates, SecuredBroker
from testbed.waiting import PATIENCE_S

pytestmark = pytest.mark.package

GUIDE = (ROOT / "docs" / "install.md").read_text()


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    [archive] = (ROOT / "dist").glob("tailrace-*-linux-x86_64.tar.gz")
    place = tmp_path_factory.mktemp("un packed")
    subprocess.run(["tar", "--extract", "--file", archive, "--directory", place], check=True)
    [folder] = place.iterdir()
    assert archive.name == f"{folder.name}.tar.gz"
    return folder


@pytest.fixture
def elsewhere(unpacked, program, tmp_path):
    """Makes a `Program` of the archive's binary. In a mount namespace of its own, it finds the
    clone and the environment empty, and `etc_ssl` in place of /etc/ssl."""

    def make(etc_ssl=None):
        hidden = [sys.prefix, ROOT]
        hidden += [folder for folder in ["/etc/pki"] if etc_ssl and Path(folder).exists()]
        lines = [["mount", "-t", "tmpfs", "empty", folder] for folder in hidden]
        if etc_ssl:
            lines.append(["mount", "--bind", etc_ssl, "/etc/ssl"])
        lines.append(["exec", "env", "-i", "AWS_EC2_METADATA_DISABLED=true"])
        lines[-1].append(unpacked / "bin" / "tailrace")
        inside = " && ".join(shlex.join(map(str, line)) for line in lines) + ' "$@"'
        script = tmp_path / f"elsewhere-{len(list(tmp_path.glob('elsewhere-*')))}"
        script.write_text(
            "#!/bin/sh\nexec env -i unshare --user --map-root-user --mount "
            f'sh -c {shlex.quote(inside)} tailrace "$@"\n'
        )
        script.chmod(0o755)
        return program(script)

    return make


def test_the_demo_runs(elsewhere, unpacked, tmp_path):
    tailrace = elsewhere()
    name, version = tailrace.run("--version").stdout.split()
    assert unpacked.name == f"{name}-{version}-linux-x86_64"
    assert "Table events has 100,000 rows" in tailrace.run("demo").stdout
    lake = Lake(tmp_path / "tailrace-demo")
    assert lake.query("SELECT count(DISTINCT id) FROM events") == [(100_000,)]


def test_a_topic_is_ingested(elsewhere, kafka, lake):
    topic = kafka.create_topic()
    kafka.produce(topic, [{"id": 1}, "not json", {"id": 2}])
    elsewhere().run("ingest", topic, *kafka.args, *lake.args, "--until-end")
    assert lake.query(f'SELECT id FROM "{topic}" ORDER BY id') == [(1,), (2,)]
    assert lake.query("SELECT value FROM tailrace_rejects") == [(b"not json",)]


def test_time_zones_are_known(elsewhere, kafka, lake, tmp_path):
    topic = kafka.create_topic()
    kafka.produce(topic, [{"t": "2026-01-01T00:00:00Z"}, {"t": "2026-07-01T00:00:00Z"}])
    (tmp_path / "zones.toml").write_text(f"""
        name = "{topic}"
        kafka.brokers = "{kafka.address}"
        source.s = {{ topic = "{topic}", columns = ["t timestamptz"] }}
        view.v.sql = "SELECT hour(t AT TIME ZONE 'Pacific/Auckland') AS hour FROM s"
        sink.hours = {{ from = "v", table = "hours" }}
        {lake.toml}""")
    elsewhere().run("run", "zones.toml", "--until-end")
    assert lake.query("FROM hours ORDER BY hour") == [(12,), (13,)]


@contextlib.contextmanager
def tls_in_front(port, context):
    """Yields a port that speaks TLS and passes everything on to `port`."""

    async def copy(source, target):
        with contextlib.suppress(OSError), contextlib.closing(target):
            while data := await source.read(1 << 16):
                target.write(data)

    async def serve(requests, to_client):
        replies, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(requests, to_server), copy(replies, to_client))

    with asyncio.Runner() as runner:
        server = runner.run(asyncio.start_server(serve, "127.0.0.1", 0, ssl=context))
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()


def test_every_client_trusts_the_systems_authorities(elsewhere, s3, tmp_path):
    certificates = Certificates(tmp_path)
    with (
        SecuredBroker(tmp_path / "broker", certificates) as broker,
        Postgres(tmp_path / "postgres") as postgres,
        StubRegistry(certificates.server_context()) as registry,
        tls_in_front(s3.port, certificates.server_context()) as s3_port,
    ):
        for kind, file in {"cert": "server.crt", "key": "server.key"}.items():
            postgres.execute(f"ALTER SYSTEM SET ssl_{kind}_file = '{certificates / file}'")
        postgres.execute("ALTER SYSTEM SET ssl = on")
        postgres.restart()
        lake = Lake(tmp_path / "lake", postgres=postgres, s3=s3)
        lake.catalog += " sslmode=verify-full"
        lake.s3_settings = s3.settings(s3_port) | {"use_ssl": "true"}
        schema = record("Row", id="long")
        registry.add("rows", {"schema": json.dumps(schema)})
        topic = broker.kafka.create_topic()
        login = [f"-X{key}={text}" for key, text in broker.login().items() if ".ca." not in key]
        ingest = ["ingest", topic, "-b", broker.sasl, *login, *lake.args, "--until-end"]
        ingest += ["--format", "avro", "--registry", registry.url]

        def trusting(authority, place):
            folder = Path(tempfile.mkdtemp(dir=tmp_path))
            (folder / place).parent.mkdir(exist_ok=True)
            shutil.copy(certificates / authority, folder / place)
            return elsewhere(etc_ssl=folder)

        debian, suse = "certs/ca-certificates.crt", "ca-bundle.pem"
        assert "certificate" in trusting("stranger.crt", debian).run(*ingest, exit_code=1).stderr
        for number, place in enumerate([debian, suse]):
            broker.kafka.produce(topic, [b"\0\0\0\0\1" + avro(schema, {"id": number})])
            trusting("ca.crt", place).run(*ingest)
        assert lake.query(f'SELECT id FROM "{topic}" ORDER BY id') == [(0,), (1,)]


def test_only_glibc_comes_from_the_system(unpacked, program, tmp_path):
    # Nor can a library of the same name on the user's path take the place of ours.
    shutil.copy(unpacked / "lib" / "libz.so.1", tmp_path)
    listing = program(shutil.which("ldd")).run(
        unpacked / "bin" / "tailrace", env={"LD_LIBRARY_PATH": str(tmp_path)}
    )
    found = dict(re.findall(r"(\S+) => (.*)", listing.stdout))
    outside = {name for name, path in found.items() if not path.startswith(str(unpacked))}
    assert {name.partition(".")[0] for name in outside} <= {
        *("libc", "libdl", "libm", "libpthread", "libresolv", "librt")
    }
    assert found.keys() - outside == {file.name for file in (unpacked / "lib").iterdir()}


def test_no_file_names_the_machine_that_built_it(unpacked):
    files = [file for file in unpacked.rglob("*") if file.is_file()]
    assert len(files) > 100
    for file in files:
        data = file.read_bytes()
        assert sys.prefix.encode() not in data, file
        assert f"{ROOT}/".encode() not in data, file


def test_the_licences_come_along(unpacked):
    folder = unpacked / "share" / "licenses"
    listed = re.findall(r"^(\S+) \S+ \S+: .", (folder / "README").read_text(), re.MULTILINE)
    assert {"libarrow", "libduckdb", "librdkafka", "openssl", "nlohmann_json"} <= set(listed)
    assert [name for name in listed if not any((folder / name).glob("*"))] == ["libsqlite"]
    assert "GNU GENERAL PUBLIC LICENSE" in (folder / "libstdcxx" / "COPYING3").read_text()


# Each types a line, presses Tab, and prints what the shell offers.
PRESS_TAB = {
    "bash": """
        source "$1/bash-completion/completions/tailrace"
        read -ra COMP_WORDS <<<"$2." && COMP_WORDS[-1]=${COMP_WORDS[-1]%.}
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _tailrace tailrace "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}" """,
    "fish": """
        source $argv[2]/fish/vendor_completions.d/tailrace.fish
        complete --do-complete $argv[3] | cut -f1""",
    "zsh": r"""
        zmodload zsh/zpty && zpty shell SHARE=${(q)1} TERM=dumb zsh -fi
        zpty -w shell 'fpath=($SHARE/zsh/site-functions $fpath); autoload compinit; compinit -uD'
        zpty -w shell 'show() { print "<$BUFFER>"; exit }; zle -N show; bindkey , show; PS1=$[6*7]:'
        zpty -r shell seen '*42:*'
        zpty -wn shell "$2"$'\t,'
        zpty -r shell seen '*<tailrace*>*'
        print -- ${${(z)${${seen##*<}%%>*}}[-1]}""",
}


@pytest.mark.parametrize("shell", PRESS_TAB)
def test_a_shell_completes_verbs_flags_and_words(shell, unpacked, program, tmp_path):
    (tmp_path / "shop.toml").touch()
    assert shutil.which(shell), f"Install {shell}."
    for typed, want in {
        "tailrace ing": "ingest",
        "tailrace ingest t --until": "--until-end",
        "tailrace tail t --format av": "avro",
        "tailrace ingest t --start ea": "earliest",
        "tailrace lake wid": "widen",
        **({} if shell == "bash" else {"tailrace run sh": "shop.toml"}),
    }.items():
        offered = program(shutil.which(shell)).run(
            "-c", PRESS_TAB[shell], shell, unpacked / "share", typed, env={"HOME": str(tmp_path)}
        )
        assert offered.stdout.split() == [want], typed


def test_the_guide_names_files_of_the_archive(unpacked):
    named = set(re.findall(r"/opt/tailrace/([\w./@-]+)", GUIDE))
    named |= set(re.findall(r"^\| `((?:bin|lib|share|deploy|docs)/.*?)`", GUIDE, re.MULTILINE))
    assert len(named) > 5
    assert [name for name in named if not (unpacked / name).exists()] == []


def test_the_kubernetes_example_runs_and_answers_its_probes(
    elsewhere, unpacked, kafka, lake, tmp_path, wait_until
):
    text = (unpacked / "deploy" / "kubernetes.yaml").read_text()
    pipeline = re.search(r"shop.toml: \|\n(.*?)^---", text, re.DOTALL | re.MULTILINE)[1]
    given, topic = tomllib.loads(pipeline), kafka.create_topic()
    for theirs, ours in {
        given["kafka"]["brokers"]: kafka.address,
        given["lake"]["catalog"]: lake.catalog,
        given["lake"]["data"]: lake.data,
        'topic = "orders"': f'topic = "{topic}"',
        '"shop"': f'"{topic}"',
    }.items():
        pipeline = pipeline.replace(theirs, ours)
    (tmp_path / "shop.toml").write_text(pipeline)
    [port] = free_ports(1)
    here = {"/etc/tailrace/shop.toml": "shop.toml", "0.0.0.0:9464": f"127.0.0.1:{port}"}
    arguments = json.loads(re.search(r"args: (.*)", text)[1])
    assert here.keys() <= set(arguments)
    running = elsewhere().start(*(here.get(word, word) for word in arguments))

    def answers(path):
        assert running.returncode is None
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
        ) as to:
            with contextlib.suppress(ConnectionError):
                to.request("GET", path)
                return to.getresponse().status == 200
            return False

    probes = re.findall(r"httpGet: \{ path: (\S+),", text)
    assert len(probes) == 2
    wait_until(lambda: all(map(answers, probes)), "the probes to pass")
    running.stop()

#pragma once

#include <string>

namespace tailrace {

/// The file of certificate authorities to trust where the user names none: `SSL_CERT_FILE`, or else
/// the system's. Empty if there is neither. The TLS libraries only know where the file was when
/// they were installed.
std::string SystemCertificates();

}  // namespace tailrace

"""The MQTT login and TLS settings from the environment, and the remedy for each TLS failure."""

import os
import ssl

from edge_har.errors import BadValueError, EdgeHarError
from edge_har.outputs.loopback import is_loopback

PREFIX = "EDGE_HAR_MQTT_"

_CLOCK_REMEDY = "check this computer's clock, and renew the certificate if it has expired"
_NAME_REMEDY = "use the host name in the broker's certificate, or issue one for this name"
_REMEDY_BY_VERIFY_CODE = {  # OpenSSL's X509_V_ERR_ constants
    9: _CLOCK_REMEDY,
    10: _CLOCK_REMEDY,
    18: f"set {PREFIX}CA to the broker's certificate; if a CA signed that, give the two "
    "different subjects",
    62: _NAME_REMEDY,
    64: _NAME_REMEDY,
    **dict.fromkeys((66, 67, 68), "issue the certificates again with RSA 2048 and SHA-256 or more"),
}
_CLIENT_REMEDY = f"set {PREFIX}CERT and {PREFIX}KEY to a client certificate that the broker trusts"
_REMEDY_BY_REASON = {
    "WRONG_VERSION_NUMBER": "this port has no TLS; give the broker's TLS port",
    "PROTOCOL_VERSION": "enable TLS 1.2 or later on the broker",
    "ALERT_CERTIFICATE": _CLIENT_REMEDY,
    "ALERT_BAD_CERTIFICATE": _CLIENT_REMEDY,
    "ALERT_UNKNOWN_CA": _CLIENT_REMEDY,
    "ALERT_HANDSHAKE_FAILURE": f"check the broker's ciphers, or {_CLIENT_REMEDY}",
}


def get_setting(name: str) -> str | None:
    return os.environ.get(PREFIX + name) or None


def read_login(host: str, uses_tls: bool) -> tuple[str | None, str | None]:
    """Return the user name and password. Raise if the password would be sent unencrypted."""
    username, password = get_setting("USERNAME"), get_setting("PASSWORD")
    is_allowed = uses_tls or is_loopback(host) or get_setting("ALLOW_PLAINTEXT") == "1"
    if password and not is_allowed:
        raise BadValueError(
            f"mqtt:// would send {PREFIX}PASSWORD to {host} unencrypted; use mqtts://, "
            f"or set {PREFIX}ALLOW_PLAINTEXT=1 if you trust the network"
        )
    return username, password


def create_tls_context(uses_tls: bool) -> ssl.SSLContext | None:
    authority, certificate, key = map(get_setting, ("CA", "CERT", "KEY"))
    if not uses_tls:
        if authority or certificate:
            raise BadValueError(f"{PREFIX}CA or _CERT is set, but mqtt:// has no TLS; use mqtts://")
        return None
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise EdgeHarError(
            f"cannot load the TLS files ({error.strerror}); "
            f"{PREFIX}CA, _CERT and _KEY must name PEM files that have no passphrase"
        ) from error
    # Python 3.13 sets this flag, which requires extensions that `man mosquitto-tls` omits. The
    # signatures, the dates and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def find_tls_remedy(error: OSError | str) -> str | None:
    """Return the remedy for a TLS error or its log message, or None if a retry may succeed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        default = f"set {PREFIX}CA to the certificate of the CA that signed the broker's"
        return _REMEDY_BY_VERIFY_CODE.get(error.verify_code, default)
    return next((text for reason, text in _REMEDY_BY_REASON.items() if reason in str(error)), None)

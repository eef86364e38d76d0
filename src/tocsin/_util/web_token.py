"""The dashboard's token."""

import os
import secrets

from tocsin._util.secrets import process_secrets


def configured_token() -> str | None:
    return os.environ.get("TOCSIN_WEB_TOKEN", "").strip() or None


def new_token() -> str:
    process_secrets.add(token := secrets.token_urlsafe(24))
    return token

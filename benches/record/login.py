"""Gives each of Schemathesis's requests a valid token, as its own requests log out and lock the account."""

import json
import os
import urllib.request
from typing import Any

import schemathesis

CLIENT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Login:
    def get(self, case: Any, context: Any) -> str:
        CLIENT.open(f"{os.environ['SHOP']}/unlock", b"").close()
        with CLIENT.open(
            f"{os.environ['SHOP']}/sessions", b'{"password": "sesame"}'
        ) as reply:
            return str(json.load(reply)["token"])

    def set(self, case: Any, token: str, context: Any) -> None:
        case.headers = {**(case.headers or {}), "Authorization": f"Bearer {token}"}


register = schemathesis.auth(refresh_interval=None)
register.skip_for(method="POST", path="/sessions").skip_for(path="/unlock")(Login)

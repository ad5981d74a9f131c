"""The page on which people try the dial, and the policy that lets it run its own code and no other."""

import base64
import hashlib
import re
from importlib.resources import files

HTML = (files(__package__) / "page.html").read_text("utf-8")


def _source(tag: str) -> str:
    (content,) = re.findall(rf"(?s)<{tag}[^>]*>(.*?)</{tag}>", HTML)
    return f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


_POLICY = ("default-src 'none'", _source("script"), _source("style"), "connect-src 'self'", "img-src data:")
HEADERS = {"Content-Security-Policy": "; ".join([*_POLICY, "frame-ancestors 'none'", "form-action 'none'"])}

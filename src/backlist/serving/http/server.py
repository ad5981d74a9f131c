"""Runs an HTTP server that passes each call to `invoke`, as the gRPC server does."""

import json
import logging
import ssl
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from backlist import limits
from backlist.errors import BacklistError, InputError, OverloadError, quoted
from backlist.serving.auth import ServerCredentials
from backlist.serving.http import page
from backlist.serving.http.codec import JsonCodec
from backlist.serving.http.openapi import describe, path_of
from backlist.serving.http.origins import Origins
from backlist.serving.invoke import Endpoint, Invoker, Service
from backlist.serving.settings import ServerSettings, port_taken

_JSON = "application/json"
_RANKERS_OWN = "EncodePacked"
_CODES = {
    "INVALID_ARGUMENT": HTTPStatus.BAD_REQUEST,
    "FAILED_PRECONDITION": HTTPStatus.CONFLICT,
    "UNAUTHENTICATED": HTTPStatus.UNAUTHORIZED,
    "NOT_FOUND": HTTPStatus.NOT_FOUND,
    "RESOURCE_EXHAUSTED": HTTPStatus.TOO_MANY_REQUESTS,
    "UNAVAILABLE": HTTPStatus.SERVICE_UNAVAILABLE,
    "DEADLINE_EXCEEDED": HTTPStatus.GATEWAY_TIMEOUT,
}
_PREFLIGHT = {
    "Access-Control-Allow-Methods": "POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Max-Age": "600",
}
_BACKLOG = 1024


class HttpServer:
    """Offers services' methods as POST requests, beside their description and the page."""

    def __init__(
        self, services: Sequence[Service], invoker: Invoker, settings: ServerSettings, drain_seconds: float
    ) -> None:
        self._invoker, self._settings = invoker, settings
        self.keeps_connections = True  # A stopping server closes each after its answer, so that callers move on.
        handlers = {
            service.descriptor.methods_by_name[name]: handler
            for service in services
            for name, handler in service.handlers().items()
            if name != _RANKERS_OWN
        }
        self._methods = list(handlers)
        self._endpoints = {path_of(one): Endpoint(one.name, own, JsonCodec(one)) for one, own in handlers.items()}
        credentials = settings.credentials
        self._origins = Origins(
            settings.http_origins, has_credentials=bool(credentials.tokens or credentials.cert_file)
        )
        # aiohttp would log malformed requests, with any token in them.
        silent = logging.Logger("aiohttp", logging.CRITICAL)
        self._server = web.Server(
            self._handle, handler_cancellation=True, access_log=None, logger=silent, auto_decompress=False
        )
        self._runner = web.ServerRunner(self._server, shutdown_timeout=drain_seconds)

    async def start(self, port: int) -> int:
        """Listens, and returns the port that it got."""
        host, tls, is_shared = self._settings.host, _tls(self._settings.credentials), self._settings.workers > 1
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, port, ssl_context=tls, backlog=_BACKLOG, reuse_port=is_shared).start()
        except OSError as error:
            raise port_taken(host, port) from error
        return int(self._runner.addresses[0][1])

    async def stop(self) -> None:
        """Stops listening, and returns once the calls in progress are answered."""
        await self._runner.cleanup()

    def abort(self) -> None:
        """Drops every connection."""
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        origin, call = request.headers.get("Origin"), _HttpCall(request)
        try:
            if origin is not None and not self._origins.are_allowed(origin, request.host):
                refusal = f"pages from {quoted(origin)} may not call this server, unless --http-origins names them"
                return _error(HTTPStatus.FORBIDDEN, "PERMISSION_DENIED", refusal)
            response = await self._respond(request, call)
            if origin is not None:
                response.headers.update({"Access-Control-Allow-Origin": origin, "Vary": "Origin"})
            if not self.keeps_connections:
                response.force_close()
            if call.on_sent:
                await response.prepare(request)
                await response.write_eof()
            return response
        finally:
            if call.on_sent:
                call.on_sent()

    async def _respond(self, request: web.BaseRequest, call: _HttpCall) -> web.Response:
        if (endpoint := self._endpoints.get(request.path)) is None:
            return self._document(request)
        if request.method == "OPTIONS":
            return web.Response(status=HTTPStatus.NO_CONTENT, headers={"Allow": "OPTIONS, POST", **_PREFLIGHT})
        if request.method != "POST":
            return _wrong_method("OPTIONS, POST")
        if "Content-Encoding" in request.headers:
            return _error(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, InputError.status, "send the JSON without compression")
        outcome = await self._invoker.invoke(endpoint, call)
        if isinstance(outcome, bytes):
            return web.Response(body=outcome, content_type=_JSON)
        code = _CODES.get(outcome.status, HTTPStatus.INTERNAL_SERVER_ERROR)
        response = _error(HTTPStatus.CONTENT_TOO_LARGE if call.is_too_large else code, *outcome)
        if code == HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    def _document(self, request: web.BaseRequest) -> web.Response:
        if request.path not in ("/", "/openapi.json"):
            known = ", ".join(self._endpoints)
            return _error(HTTPStatus.NOT_FOUND, "NOT_FOUND", f"there is no path {quoted(request.path)}; try: {known}")
        if request.method not in ("GET", "HEAD"):
            return _wrong_method("GET, HEAD")
        if request.path == "/":
            return web.Response(text=page.HTML, content_type="text/html", headers=page.HEADERS)
        return web.Response(text=self._description, content_type=_JSON)

    @cached_property
    def _description(self) -> str:
        return json.dumps(describe(self._methods), indent=1)


class _HttpCall:
    """Presents aiohttp's request as an `IncomingCall`."""

    __slots__ = ("_request", "is_too_large", "on_sent")

    def __init__(self, request: web.BaseRequest) -> None:
        self._request, self.is_too_large = request, False
        self.on_sent: Callable[[], None] | None = None

    def authorization(self) -> str:
        return self._request.headers.get("Authorization", "").encode("ascii", "replace").decode()

    def peer(self) -> Hashable:
        return id(self._request.protocol)

    async def read(self) -> bytes:
        request, chunks, size = self._request, [], 0
        self._check_size(request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            while chunk := await request.content.readany():
                chunks.append(chunk)
                self._check_size(size := size + len(chunk))
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
            raise InputError("the request's body is malformed or cut off") from error
        return b"".join(chunks)

    async def abort(self, error: BacklistError) -> None:
        self._request.content.set_exception(error)

    def time_remaining(self) -> None:
        """HTTP has no deadline. A call is cancelled when its caller hangs up."""

    def when_sent(self, callback: Callable[[], None]) -> None:
        self.on_sent = callback

    def _check_size(self, size: int) -> None:
        if size > limits.MAX_REQUEST_BYTES:
            self.is_too_large = True
            raise OverloadError(f"the request is over the limit of {limits.MAX_REQUEST_BYTES // 2**20} MiB")


def _error(code: HTTPStatus, status: str, message: str) -> web.Response:
    return web.json_response({"error": {"code": code.value, "status": status, "message": message}}, status=code)


def _wrong_method(allowed: str) -> web.Response:
    response = _error(HTTPStatus.METHOD_NOT_ALLOWED, "UNIMPLEMENTED", f"this path takes {allowed}")
    response.headers["Allow"] = allowed
    return response


def _tls(credentials: ServerCredentials) -> ssl.SSLContext | None:
    if not credentials.cert_file:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(credentials.cert_file, credentials.key_file)
    if credentials.client_ca_file:
        context.load_verify_locations(credentials.client_ca_file)
        context.verify_mode = ssl.CERT_REQUIRED
    return context

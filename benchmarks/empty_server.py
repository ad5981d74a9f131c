"""A Python gRPC server that does nothing, tuned as ours is: the ceiling for any service. Prints its port."""

import grpc
import uvloop

from backlist.host.system import stop_other_threads_preempting


async def nothing(request: bytes, context: object) -> bytes:
    return b""


async def main() -> None:
    server = grpc.aio.server()
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Recommend": grpc.unary_unary_rpc_method_handler(nothing)
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("backlist.v1.RankerService", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    stop_other_threads_preempting()
    print(port, flush=True)
    await server.wait_for_termination(120)


uvloop.run(main())

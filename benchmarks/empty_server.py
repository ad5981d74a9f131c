"""A Python gRPC server that does nothing: the ceiling for any service. Prints its port."""

import grpc
import uvloop


async def nothing(request: bytes, context: object) -> bytes:
    return b""


async def main() -> None:
    server = grpc.aio.server()
    handlers = {"Recommend": grpc.unary_unary_rpc_method_handler(nothing)}
    server.add_registered_method_handlers("backlist.v1.RankerService", handlers)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination(120)


uvloop.run(main())

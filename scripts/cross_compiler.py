"""Lets the emulated Python of `on-arm` use this machine's LLVM, which qemu slows fortyfold.

As a script, it compiles for the clients of a socket until its parent ends. Imported in the emulated
Python, it sends the cpu backend's LLVM text there. Linking and running the code stay on Arm.
"""

import marshal
import os
import socket
import sys
import zlib
from importlib.machinery import PathFinder

SOCKET = "TREADLE_ARM_COMPILER"
CHECKED_ONE_IN = 100  # also compiled by Arm's own LLVM, which must give the same bytes


def serve(address: str) -> None:
    import socketserver

    from treadle_cpu import jit
    from treadle_cpu.target import Target

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            text, target = marshal.loads(self.rfile.read())
            self.wfile.write(jit.compile_object(text, Target(*target)))

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        timeout = 1

    parent = os.getppid()
    with Server(address, Handler) as server:
        while os.getppid() == parent:
            server.handle_request()
            server.collect_children()
    os.unlink(address)


def redirect(jit) -> None:
    emulated, address = jit.compile_object, os.environ[SOCKET]

    def compile_object(text, target):
        with socket.socket(socket.AF_UNIX) as server, server.makefile("rb") as reply:
            server.connect(address)
            server.sendall(marshal.dumps((text, tuple(target))))
            server.shutdown(socket.SHUT_WR)
            code = reply.read()
        if not code:
            return emulated(text, target)  # which raises what the server met
        if zlib.crc32(text.encode()) % CHECKED_ONE_IN == 0 and code != emulated(text, target):
            raise AssertionError("LLVM gives other code on Arm than it does for Arm")
        return code

    jit.compile_object = compile_object


class Finder:
    """Waits for the backend's import, since tests check what a start imports."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name != "treadle_cpu.jit":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: execute(module) or redirect(module)
        return spec


if __name__ == "__main__":
    serve(os.environ[SOCKET])
elif os.environ.get(SOCKET):
    sys.meta_path.insert(0, Finder)

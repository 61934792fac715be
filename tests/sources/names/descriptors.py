# Uses descriptors as it is told. Each of `os.fchdir`'s calls fails, and only shows one.
import os
import socket
import sys


def show(descriptor):
    try:
        os.fchdir(descriptor)
    except OSError:
        pass


listener = socket.create_server(("127.0.0.1", 0))
client = socket.socket()
local = socket.socket(socket.AF_UNIX)
local.bind(sys.argv[1])
print("ready", flush=True)
for line in sys.stdin:
    if line == "unconnected\n":
        show(client.fileno())
        print("done", flush=True)
        continue
    if line == "sockets\n":
        client.connect(listener.getsockname())
        for each in listener, client, local:
            show(each.fileno())
        print(f"server={listener.getsockname()[1]} client={client.getsockname()[1]}", flush=True)
        continue
    # It gives the number 100 to each file in turn.
    for path in line.split():
        opened = os.open(path, os.O_RDONLY)
        os.dup2(opened, 100)
        os.close(opened)
        show(100)
    print("done", flush=True)

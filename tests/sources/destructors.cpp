// The deleting variant of this destructor calls the complete one.
volatile int sink;
struct Connection {
    __attribute__((noinline)) virtual ~Connection() { sink = sink + 1; }
};

int main() {
    for (int round = 0; round < 10; round++) {
        Connection *volatile connection = new Connection;
        delete connection;
    }
    Connection on_the_stack;
}

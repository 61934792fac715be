// With -DSERVER, a unit that only declares its parameter's type. Another type has the same last name.
#ifdef SERVER
namespace net { struct Impl; }
void serve(net::Impl *impl) { __asm__ volatile("" : : "g"(impl) : "memory"); }
#else
namespace db { struct Impl { int id, port; } database; }
namespace net { struct Impl { int port, id; } socket = {8080, 7}; }
void serve(net::Impl *impl);
int main() { serve(&net::socket); }
#endif

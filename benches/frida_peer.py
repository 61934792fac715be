"""Times the function `plain` of the process with this id, with frida's native callbacks."""

import signal
import sys

import frida

SCRIPT = """
const total = Memory.alloc(8);
const callbacks = new CModule(`
    #include <gum/guminterceptor.h>
    extern guint64 total;
    extern guint64 ticks(void);
    void onEnter(GumInvocationContext *call) { *GUM_IC_GET_INVOCATION_DATA(call, guint64) = ticks(); }
    void onLeave(GumInvocationContext *call) { total += ticks() - *GUM_IC_GET_INVOCATION_DATA(call, guint64); }
`, { total, ticks: DebugSymbol.getFunctionByName('read_ticks') });
Interceptor.attach(DebugSymbol.getFunctionByName('plain'), callbacks);
"""

script = frida.attach(int(sys.argv[1])).create_script(SCRIPT)
script.load()
print("attached", flush=True)
signal.pause()

//! What `--help` ends with.

pub const EXAMPLES: &str = "\
Examples:
  flat-probe -p $(pidof shop) -d 10         every #[flat::probe] function, for 10 s
  flat-probe --uprobe libc:malloc -- ls     any function, in a command
  flat-probe serve --by 'r->path' -p 812    split by a field of a parameter
  flat-probe '*' --count -p 812 -d 5        which functions are called, and how often
  flat-probe --slowest 3 --show id -p 812   the slowest calls, and what they called
  flat-probe --syscall '*' -- ls            every system call
  flat-probe -T vfs_read -a -d 5            a kernel function, on the whole machine
  flat-probe why checkout -p 812            why its slowest calls are slow
  flat-probe why -p 812                     what stalls an event loop, with nothing named
  flat-probe list /usr/bin/python3          the markers of a file

`flat-probe latency --help` lists the probes and targets. If something is refused, `flat-probe doctor`
says what works here, and how to fix the rest.";

pub const WHY_EXAMPLES: &str = "\
It sets the stacks inside slow calls against those inside typical ones. If no function is named and
none is annotated, a call is a thread's busy period between two idle waits. Sampling takes root, and
keeps to 5% of the target's CPU time unless --max-overhead gives another share.

Examples:
  flat-probe why checkout -p 812 -d 30
  flat-probe why -p $(pidof redis-server) --slower-than 5ms
  flat-probe why --sdt postgresql:query__start,query__done -p 812 --html why.html";

pub const TRACE_EXAMPLES: &str = "\
Examples:
  flat-probe trace handle_request --syscall write -T vfs_write -p 812
  flat-probe trace --sdt postgresql:query__start,query__done --show arg0:str --slower-than 50ms -p 812
  flat-probe trace -e sched:sched_process_exec -- make
  flat-probe trace --format chrome -o timeline.json -- ./shop";

pub const STAT_EXAMPLES: &str = "\
Events:
  sdt:[FILE:]PROVIDER:NAME                  a marker
  uprobe:[FILE:]FUNC, uretprobe:[FILE:]FUNC a function is entered, or returns
  kprobe:FUNC, kretprobe:FUNC               the same in the kernel
  SYS:NAME                                  a tracepoint
  page-faults, task-clock, cycles ...       a counter, by perf's name

Examples:
  flat-probe stat -e page-faults,task-clock --within parse -- ./shop
  flat-probe stat -e raw_syscalls:sys_enter --outside flush -p 812 -d 10";

pub const LOCKS_EXAMPLES: &str = "\
It sees a program's lock when a thread sleeps on it (a futex), and the kernel's locks. It cannot see
async mutexes, or locks that only spin: time the function that takes one with `flat-probe latency`,
or put two markers around the wait.

Examples:
  flat-probe locks -p $(pidof shop) -d 10
  flat-probe locks --stack 5 --within checkout -- ./shop";

pub const HWLAT_EXAMPLES: &str = "\
A thread on each CPU reads the clock without pause. Spinning keeps the CPU awake, so the cost of waking
from an idle state is not seen. Telling the causes takes root.

Examples:
  flat-probe hwlat                          every CPU in turn, for 10 s
  flat-probe hwlat -C 3 --fifo 50 --watch   one CPU, ahead of ordinary tasks
  flat-probe hwlat --cause unattributed --hard-limit 100us -d 10m";

pub const TOP_EXAMPLES: &str = "\
Keys: up and down select; left and right sort; r reverses; c shows all calls so far; q quits.
With --slowest, d switches between the slowest calls and the histogram.

Examples:
  flat-probe top -p $(pidof shop)
  flat-probe top --syscall '*' -G system.slice/nginx.service";

pub const REPORT_EXAMPLES: &str = "\
Examples:
  flat-probe report run.json                 any view's result, drawn again
  flat-probe report host*.json -o all.html   latencies merged, as a page
  flat-probe report run.json --budget 'parse:p99<2ms'";

pub const DIFF_EXAMPLES: &str = "\
Examples:
  flat-probe diff main.json branch.json --fail-above p99:10%
  flat-probe diff --old main-*.json --new branch-*.json --fail-above p99:10%";

pub const LIST_EXAMPLES: &str = "\
Examples:
  flat-probe list /usr/bin/python3
  flat-probe list -p 812 --functions --match '*alloc'
  flat-probe list --kernel --match 'sched:*'";

pub const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  flat-probe completions bash >~/.local/share/bash-completion/completions/flat-probe
  flat-probe completions fish >~/.config/fish/completions/flat-probe.fish";

// One goroutine sleeps in `doze` while others keep its thread busy with system calls.
package main

import (
	"runtime"
	"syscall"
	"time"
)

//go:noinline
func doze() { time.Sleep(5 * time.Millisecond) }

func main() {
	runtime.GOMAXPROCS(1)
	go func() {
		for {
			syscall.Getppid()
			time.Sleep(200 * time.Microsecond)
		}
	}()
	for round := 0; round < 20; round++ {
		doze()
	}
}

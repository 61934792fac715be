// Calls whose arguments the tests know.
package main

import "runtime"

type request struct {
	retries int8
	path    string
}

var sink, lastHost = 0, ""

//go:noinline
func route(r *request, host string, delta int16) {
	sink, lastHost = len(r.path)+int(delta), host
}

// It is in assembly.
func second(first, second int) int

// Its frame is so large that the stack grows, and the function starts again.
//
//go:noinline
func begin(id int) {
	var room [1 << 13]int
	room[id] = id
	sink += room[sink&7]
}

//go:noinline
func end(id int) { sink += id }

// So main runs on the process's first thread.
func init() { runtime.LockOSThread() }

func main() {
	route(&request{-3, "/cart"}, "example", -300)
	route(&request{}, "", 1)
	store(request{-3, "/cart"})
	throughPointer := second
	for id := 0; id < 10; id++ {
		sink += second(id, 7) + call(throughPointer)
		done := make(chan bool)
		go func(id int) {
			begin(id)
			runtime.Gosched()
			end(id)
			done <- true
		}(id)
		<-done
	}
}

//go:noinline
func call(function func(int, int) int) int { return function(0, 8) }

//go:noinline
func store(r request) { sink, lastHost = int(r.retries), r.path }

// Goroutines whose stacks grow, and that change threads, inside the probed function.
package main

import (
	"fmt"
	"runtime"
	"sync"
	"time"
)

//go:noinline
func grow(depth int) int {
	var ballast [128]int
	ballast[depth%128] = depth
	if depth == 1 {
		time.Sleep(time.Millisecond)
		runtime.Gosched()
		return 1
	}
	return grow(depth-1) + ballast[depth%128]
}

type Worker struct{ sum int }

//go:noinline
func (worker *Worker) Run() {
	worker.sum = grow(100)
}

func main() {
	workers := make([]Worker, 16)
	var group sync.WaitGroup
	for index := range workers {
		group.Add(1)
		go func(worker *Worker) {
			defer group.Done()
			worker.Run()
		}(&workers[index])
	}
	group.Wait()
	fmt.Println(workers)
}

// lock_share THREADS PERCENT MICROSECONDS: goroutines do that share of their work under one mutex.
package main

import (
	"math/rand"
	"os"
	"strconv"
	"sync"
	"time"
)

var ledger sync.Mutex

//go:noinline
func compute(steps int) (x uint64) {
	for x = 1; steps > 0; steps-- {
		x = x*3 + x>>7
	}
	return x
}

//go:noinline
func postEntry(steps int) {
	ledger.Lock()
	compute(steps)
	ledger.Unlock()
}

func argument(index int) int {
	number, err := strconv.Atoi(os.Args[index])
	if err != nil {
		panic(err)
	}
	return number
}

func main() {
	percent, inside := argument(2), 1000*argument(3)
	outside := inside * (100 - percent) / percent
	for index := argument(1); index > 0; index-- {
		random := rand.New(rand.NewSource(int64(index)))
		go func() {
			for {
				compute(outside/2 + random.Intn(outside+1))
				postEntry(inside)
			}
		}()
	}
	time.Sleep(1500 * time.Millisecond)
}

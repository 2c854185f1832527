// Locks whose waits are known. The first argument is the mode.
//
// With a second argument it waits for a line of input before it starts. It ends by printing the
// nanoseconds that Go's own block profile has for its locks, and those that the work took.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"time"
)

type Store struct {
	mu    sync.Mutex
	total uint64
}

var catalog struct {
	guard   sync.RWMutex
	version uint64
}

//go:noinline
func encode(x uint64, rounds int) uint64 {
	for i := 0; i < rounds; i++ {
		x = x*3 + 1
	}
	return x
}

//go:noinline
func (s *Store) Put(x uint64) {
	s.mu.Lock() // put takes
	defer s.mu.Unlock()
	s.total += encode(x, 50000)
}

// The compiler inlines this into its caller.
func (s *Store) take() {
	s.mu.Lock() // inlined takes
}

//go:noinline
func (s *Store) hold(rounds int) {
	s.take() // hold calls
	s.total += encode(s.total, rounds)
	s.mu.Unlock() // hold releases
}

func reload() {
	catalog.guard.Lock()
	time.Sleep(4 * time.Millisecond)
	catalog.version++
	catalog.guard.Unlock() // reload releases
	time.Sleep(time.Millisecond)
}

func lookUp() {
	catalog.guard.RLock() // reader takes
	catalog.guard.RUnlock()
	time.Sleep(time.Millisecond)
}

func transfer(from, to *Store) {
	from.mu.Lock()
	time.Sleep(50 * time.Millisecond)
	to.mu.Lock() // transfer is stuck
}

func inParallel(goroutines, rounds int, work func(goroutine int)) {
	var group sync.WaitGroup
	for g := 0; g < goroutines; g++ {
		group.Add(1)
		go func(g int) {
			defer group.Done()
			for i := 0; i < rounds; i++ {
				work(g)
			}
		}(g)
	}
	group.Wait()
}

func run(mode string) {
	store := &Store{}
	switch mode {
	case "mutex":
		inParallel(8, 4000, func(int) { store.Put(1) })
	case "inlined":
		inParallel(4, 200, func(int) { store.hold(500000) })
	case "endless":
		inParallel(4, 1<<30, func(int) { store.hold(500000) })
	case "storm":
		inParallel(64, 100000, func(int) { store.hold(200) })
	case "convoy":
		// Each goroutine gives way while it holds the lock, so nearly every turn is a sleep.
		end := time.Now().Add(2 * time.Second)
		inParallel(16, 1, func(int) {
			for time.Now().Before(end) {
				store.take()
				runtime.Gosched()
				store.mu.Unlock()
				runtime.Gosched()
			}
		})
	case "rwmutex":
		inParallel(4, 100, func(g int) {
			if g == 0 {
				reload()
			} else {
				lookUp()
			}
		})
	case "idle":
		// Wait groups, condition variables and channels are no locks.
		results := make(chan int)
		for i := 0; i < 200; i++ {
			inParallel(2, 1, func(int) { time.Sleep(time.Millisecond) })
			go func() { results <- 1 }()
			<-results
		}
	case "deadlock":
		other := &Store{}
		go transfer(store, other)
		go transfer(other, store)
		time.Sleep(200 * time.Millisecond)
		fmt.Println("stuck")
		time.Sleep(time.Minute)
	default:
		panic("no such mode")
	}
}

func blockedNanoseconds() (total float64) {
	var text bytes.Buffer
	if err := pprof.Lookup("block").WriteTo(&text, 1); err != nil {
		panic(err)
	}
	var cyclesPerSecond, cycles float64
	for _, line := range strings.Split(text.String(), "\n") {
		if strings.HasPrefix(line, "cycles/second=") {
			fmt.Sscanf(line, "cycles/second=%f", &cyclesPerSecond)
		} else if strings.Contains(line, " @ ") {
			fmt.Sscan(line, &cycles)
		} else if strings.Contains(line, "Mutex).") {
			total += cycles / cyclesPerSecond * 1e9
			cycles = 0
		}
	}
	return total
}

func main() {
	if len(os.Args) > 2 {
		runtime.SetBlockProfileRate(1)
		fmt.Println("ready")
		bufio.NewReader(os.Stdin).ReadString('\n')
	}
	start := time.Now()
	run(os.Args[1])
	elapsed := time.Since(start)
	fmt.Fprintf(os.Stderr, "blocked %.0f elapsed %d\n", blockedNanoseconds(), elapsed)
}

// Goroutines whose waits are known: tasks MODE [IDLE_GOROUTINES].
//
// It starts to work after a line of input, or its end. It prints the nanoseconds that Go's own block
// profile has for the waits in the mode's function, and those that the work took.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"time"
)

const hold = 10 * time.Millisecond

//go:noinline
func upload(slots chan struct{}) {
	slots <- struct{}{} // upload takes
	time.Sleep(hold)    // upload holds
	<-slots
}

//go:noinline
func order(orders chan<- int) {
	orders <- 1 // order sends
}

func ship(orders <-chan int) {
	for range orders {
		time.Sleep(hold)
	}
}

//go:noinline
func fetch(client *http.Client, url string) {
	reply, err := client.Get(url) // fetch asks
	if err != nil {
		panic(err)
	}
	io.Copy(io.Discard, reply.Body)
	reply.Body.Close()
}

//go:noinline
func refresh(guard *sync.RWMutex) {
	guard.Lock()
	time.Sleep(30 * hold) // refresh holds
	guard.Unlock()
}

//go:noinline
func count(slots chan struct{}) {
	sum := 0
	for round := 0; round < 600; round++ {
		for i := 0; i < 20000; i++ {
			sum = sum*31 + i
		}
		slots <- struct{}{}
		runtime.Gosched()
		<-slots
	}
	runtime.KeepAlive(sum)
}

// The work of each of six goroutines.
func workOf(mode string) func(goroutine, round int) {
	slots, orders, guard := make(chan struct{}, 1), make(chan int, 1), &sync.RWMutex{}
	switch mode {
	case "upload":
		return func(int, int) { upload(slots) }
	case "order":
		go ship(orders)
		return func(int, int) { order(orders) }
	case "fetch":
		slow := func(http.ResponseWriter, *http.Request) { time.Sleep(hold) }
		server := httptest.NewServer(http.HandlerFunc(slow))
		client := &http.Client{Transport: &http.Transport{MaxConnsPerHost: 1}}
		return func(int, int) { fetch(client, server.URL) }
	case "refresh":
		return func(goroutine, round int) {
			if goroutine == 0 && round == 10 {
				refresh(guard)
			}
			guard.RLock() // reader takes
			guard.RUnlock()
			time.Sleep(3 * hold)
		}
	case "throttle":
		ticks := time.Tick(hold)
		return func(int, int) { <-ticks } // throttle ticks
	case "count":
		return func(int, int) { count(slots) }
	}
	panic("no such mode")
}

func blockedIn(function string) (total float64) {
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
		} else if strings.Contains(line, "main."+function+"+") {
			total += cycles / cyclesPerSecond * 1e9
		}
	}
	return total
}

func main() {
	mode, never := os.Args[1], make(chan int)
	if len(os.Args) > 2 {
		idle, _ := strconv.Atoi(os.Args[2])
		for i := 0; i < idle; i++ {
			go func() { <-never }()
		}
	}
	work := workOf(mode)
	if mode != "count" {
		runtime.SetBlockProfileRate(1)
	}
	fmt.Println("ready")
	bufio.NewReader(os.Stdin).ReadString('\n')
	start := time.Now()
	var group sync.WaitGroup
	for goroutine := 0; goroutine < 6; goroutine++ {
		group.Add(1)
		go func(goroutine int) {
			defer group.Done()
			for round := 0; round < 20; round++ {
				work(goroutine, round)
			}
		}(goroutine)
	}
	group.Wait()
	elapsed := time.Since(start)
	fmt.Fprintf(os.Stderr, "blocked %.0f elapsed %d\n", blockedIn(mode), elapsed)
}

// Checks each request against keys that expire, with one fetch of them in flight at most.
package main

import (
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

var keys struct {
	sync.Mutex
	expires time.Time
	fetched *sync.WaitGroup
}

func fetchKeys() {
	peer, err := net.Dial("tcp", "127.0.0.1:21300")
	if err != nil {
		log.Fatal(err)
	}
	defer peer.Close()
	peer.Write([]byte("80\n"))
	peer.Read(make([]byte, 16))
}

func verify(http.ResponseWriter, *http.Request) {
	keys.Lock()
	isFirst := time.Now().After(keys.expires)
	if isFirst {
		keys.expires, keys.fetched = time.Now().Add(500*time.Millisecond), new(sync.WaitGroup)
		keys.fetched.Add(1)
	}
	fetched := keys.fetched
	keys.Unlock()
	if isFirst {
		fetchKeys()
		fetched.Done()
	} else if os.Args[1] == "wait" {
		fetched.Wait()
	}
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:21304", http.HandlerFunc(verify)))
}

// Serves scores from a board that one goroutine owns.
package main

import (
	"fmt"
	"log"
	"math/rand"
	"net/http"
	"os"
	"sort"
	"time"
)

func publishRanking(scores []int) {
	ranking := append([]int(nil), scores...)
	sort.Slice(ranking, func(a, b int) bool { return ranking[a] > ranking[b] })
}

func ownBoard(questions chan chan int) {
	scores, ticks := rand.Perm(400_000), time.Tick(400*time.Millisecond)
	for {
		select {
		case answer := <-questions:
			answer <- scores[rand.Intn(len(scores))]
		case <-ticks:
			if os.Args[1] == "owner" {
				publishRanking(scores)
			} else {
				go publishRanking(scores)
			}
		}
	}
}

func main() {
	questions := make(chan chan int, 64)
	go ownBoard(questions)
	http.HandleFunc("/", func(reply http.ResponseWriter, _ *http.Request) {
		answer := make(chan int, 1)
		questions <- answer
		fmt.Fprint(reply, <-answer)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:21303", nil))
}

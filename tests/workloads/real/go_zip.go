// Writes a zip of many copies of a file to standard output, from four goroutines.
package main

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"fmt"
	"hash/crc32"
	"os"
	"sync"
)

type archive struct {
	mu  sync.Mutex
	out *zip.Writer
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (a *archive) add(name string, data []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	must(must(a.out.Create(name)).Write(data))
}

func (a *archive) addPacked(name string, data []byte, packer *flate.Writer) {
	var packed bytes.Buffer
	packer.Reset(&packed)
	must(packer.Write(data))
	must(0, packer.Close())
	header := zip.FileHeader{
		Name: name, Method: zip.Deflate, CRC32: crc32.ChecksumIEEE(data),
		CompressedSize64: uint64(packed.Len()), UncompressedSize64: uint64(len(data)),
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	must(must(a.out.CreateRaw(&header)).Write(packed.Bytes()))
}

func main() {
	data := must(os.ReadFile(os.Args[2]))
	backup := archive{out: zip.NewWriter(os.Stdout)}
	var workers sync.WaitGroup
	for worker := 0; worker < 4; worker++ {
		workers.Add(1)
		go func(worker int) {
			defer workers.Done()
			packer := must(flate.NewWriter(nil, 5)) // The level of archive/zip.
			for i := 0; i < 120; i++ {
				name := fmt.Sprintf("%d/%d.txt", worker, i)
				if os.Args[1] == "inside" {
					backup.add(name, data)
				} else {
					backup.addPacked(name, data, packer)
				}
			}
		}(worker)
	}
	workers.Wait()
	must(0, backup.out.Close())
}

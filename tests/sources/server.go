// A web server on a private socket, with a client that keeps it busy. One request in 200 is slow.
package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"
)

func serve(response http.ResponseWriter, request *http.Request) {
	if request.URL.RawQuery == "0" {
		time.Sleep(50 * time.Millisecond)
	}
	io.WriteString(response, "ok")
}

func main() {
	socket := os.Args[1]
	listener, err := net.Listen("unix", socket)
	if err != nil {
		panic(err)
	}
	go http.Serve(listener, http.HandlerFunc(serve))

	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	client := http.Client{Transport: &http.Transport{DialContext: dial}}
	for number := 0; ; number++ {
		response, err := client.Get("http://server/?" + strconv.Itoa(number%200))
		if err != nil {
			panic(err)
		}
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
		time.Sleep(time.Millisecond)
	}
}

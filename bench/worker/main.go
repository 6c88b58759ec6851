// Command worker answers every HTTP request on the given addresses, as cheaply as it can, so that
// the proxy in front of it is what gets measured.
package main

import (
	"log"
	"os"

	"github.com/valyala/fasthttp"
)

func main() {
	failed := make(chan error)
	for _, address := range os.Args[1:] {
		go func() {
			failed <- fasthttp.ListenAndServe(address, func(c *fasthttp.RequestCtx) { c.SetBodyString(`{"result":"ok"}`) })
		}()
	}
	log.Fatal(<-failed)
}

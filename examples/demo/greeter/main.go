// Greeter is the application that the demo upgrades: a daemon that answers HTTP on a socket in its
// folder, and the commands that manage it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// version is set by the linker.
var version = "unknown"

const (
	socket   = "greeter.sock"
	patience = 30 * time.Second
)

func main() {
	var err error
	switch flag.Parse(); flag.Arg(0) {
	case "serve":
		err = serve()
	case "start":
		err = start()
	case "stop":
		err = stop()
	case "greet":
		var greeting string
		greeting, err = ask("/")
		fmt.Println(greeting)
	case "fetch":
		err = fetch(flag.Arg(1), flag.Arg(2))
	default:
		err = errors.New("usage: greeter start | stop | greet | fetch URL FILE")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "greeter:", err)
		os.Exit(1)
	}
}

func serve() error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	server := &http.Server{Handler: mux, ReadHeaderTimeout: patience}
	stopped := make(chan error)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello from greeter ", version) })
	mux.HandleFunc("/stop", func(http.ResponseWriter, *http.Request) {
		go func() { stopped <- server.Shutdown(context.Background()) }()
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-stopped
}

func start() error {
	daemon := exec.Command(os.Args[0], "serve")
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := daemon.Start(); err != nil {
		return err
	}
	return awaitDaemon(true)
}

func stop() error {
	if _, err := ask("/stop"); err != nil {
		return err
	}
	return awaitDaemon(false)
}

func awaitDaemon(running bool) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := ask("/"); (err == nil) == running {
			return nil
		}
	}
	return errors.New("timed out waiting for the daemon")
}

func ask(path string) (string, error) {
	local := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	response, err := (&http.Client{Transport: local, Timeout: patience}).Get("http://greeter" + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func fetch(url, path string) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(path, body, 0o644)
}

package supervise

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
)

// supervisor is the state of the supervising process.
type supervisor struct {
	requests  chan request // closed when the starter goes
	terminate chan os.Signal
	setAlarm  func(instant)
	alarm     <-chan struct{}
}

// serve is the supervisor's main function. Its argument is the descriptor of the socket
// to the starter. A pool's supervisor also has its locked record as standard output.
func serve(descriptor string) int {
	runtime.LockOSThread() // commands die with the thread that started them
	s := supervisor{requests: make(chan request), terminate: make(chan os.Signal, 1)}
	fd, badUsage := strconv.Atoi(descriptor)
	var noAlarm error
	s.setAlarm, s.alarm, noAlarm = newAlarm()
	if err := errors.Join(badUsage, noAlarm, adoptOrphans()); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", processName, err)
		return 1
	}
	Notify(s.terminate, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	syscall.CloseOnExec(fd)
	socket := os.NewFile(uintptr(fd), "starter")
	go receive(socket, s.requests)

	replies := gob.NewEncoder(socket)
	for {
		first, ok := s.nextTask()
		if !ok {
			return 0
		}
		r := run{supervisor: &s, task: first.Start, deadline: first.Deadline}
		outcome := r.execute()
		if r.task.Output != nil {
			last := record{PID: os.Getpid(), Job: r.task.ID, Result: outcome.Result}
			outcome.Recorded = writeRecord(os.Stdout, last) == nil && syncData(os.Stdout) == nil
		}
		_ = replies.Encode(outcome) // a starter that has gone reads the record instead
		if !outcome.Reusable {
			_ = os.Stdout.Close() // frees the lock
			r.outliveWriters()
			return 0
		}
	}
}

func (s *supervisor) nextTask() (request, bool) {
	for {
		select {
		case <-s.terminate:
			return request{}, false
		case r, ok := <-s.requests:
			if !ok || r.Start != nil {
				return r, ok
			}
		}
	}
}

// receive decodes messages into a channel, which it closes when the other end goes.
func receive[T request | reply](socket *os.File, messages chan<- T) {
	defer close(messages)
	decoder := gob.NewDecoder(socket)
	for {
		var message T
		if decoder.Decode(&message) != nil {
			return
		}
		messages <- message
	}
}

// Notify is [signal.Notify], but leaves ignored signals ignored, so that commands inherit
// what nohup or a shell has arranged.
func Notify(c chan<- os.Signal, signals ...os.Signal) {
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(c, s)
		}
	}
}

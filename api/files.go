package api

import (
	"errors"
	"io"
)

// filePartBytes is the unit of a transfer, and so bounds its memory.
const filePartBytes = 128 << 10

// ReceiveFile writes the parts that it is given to w, until there are no more.
func ReceiveFile(w io.Writer, receive func() (*FilePart, error)) error {
	for {
		part, err := receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := w.Write(part.GetData()); err != nil {
			return err
		}
	}
}

// SendFile cuts content into parts and sends them.
func SendFile(content io.Reader, send func(*FilePart) error) error {
	buffer := make([]byte, filePartBytes)
	for {
		n, err := content.Read(buffer)
		if n > 0 {
			if err := send(&FilePart{Data: buffer[:n]}); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

package image

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// Progress tells a person how far the reading of layers has come. A nil Progress says nothing.
type Progress struct {
	Out      io.Writer
	Terminal bool      // rewrite one line; otherwise print a line for each layer, and one now and then
	Quiet    time.Time // say nothing before this
	shown    bool
}

type counted struct {
	io.Reader
	*Progress
	label      string
	done, size int64
	next       time.Time
}

// Count shows how far the reading of r has come. Call Clear after it.
func (p *Progress) Count(r io.Reader, label string, size int64) io.Reader {
	if p == nil {
		return r
	}
	return &counted{Reader: r, Progress: p, label: label, size: size, next: p.Quiet}
}

func (w *counted) Read(buffer []byte) (int, error) {
	n, err := w.Reader.Read(buffer)
	w.done += int64(n)
	if now := time.Now(); now.After(w.next) {
		line := fmt.Sprintf("%s: %.1f of %.1f MB", w.label, float64(w.done)/1e6, float64(w.size)/1e6)
		if w.size == 0 { // an engine does not say how much it will send
			line = fmt.Sprintf("%s: %.1f MB", w.label, float64(w.done)/1e6)
		}
		if w.Terminal && w.size > 0 {
			const width = 20
			line += fmt.Sprintf(" [%-*s]", width, strings.Repeat("#", int(width*min(w.done, w.size)/w.size)))
		}
		if w.Terminal {
			fmt.Fprint(w.Out, "\r\x1b[K", line)
			w.next = now.Add(100 * time.Millisecond)
			w.shown = true
		} else {
			fmt.Fprintln(w.Out, line)
			w.next = now.Add(10 * time.Second)
		}
	}
	return n, err
}

// Clear takes the line of progress off a terminal.
func (p *Progress) Clear() {
	if p != nil && p.shown {
		fmt.Fprint(p.Out, "\r\x1b[K")
		p.shown = false
	}
}

package logreader_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
)

func recordOf(id string) report.Record {
	return report.Record{Format: report.Format, Container: report.Container{ID: report.Text(id)}}
}

func line(id string) string { return string(recordOf(id).Line()) }

func addText(t *testing.T, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		defer file.Close()
		_, err = file.WriteString(text)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func expectIDs(t *testing.T, reader *logreader.Reader, want ...string) {
	t.Helper()
	var got []string
	if err := reader.Poll(func(e logreader.Entry) { got = append(got, string(e.Container.ID)) }); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("read %q, want %q", got, want)
	}
}

func TestReaderSeesEachRecordOnceAcrossRotations(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	reader := logreader.New(path)
	defer reader.Close()
	expectIDs(t, reader)
	for round := range 40 {
		var ids []string
		for i := range round%5 + 1 { // each half holds four records
			ids = append(ids, strconv.Itoa(1000+round*10+i))
			if err := report.Append(path, int64(8*len(recordOf("1000").Line())), recordOf(ids[i])); err != nil {
				t.Fatal(err)
			}
		}
		expectIDs(t, reader, ids...)
	}
}

func TestReaderOutlastsDamage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	reader := logreader.New(path)
	defer reader.Close()
	addText(t, path+report.RotatedSuffix, line("old"))
	addText(t, path, line("torn")[:20]+"\n"+strings.Repeat("x", 3<<20)+"\n"+
		`{"format":9,"container":{"id":"later"},"winner":[]}`+"\n"+line("slow")[:20])
	expectIDs(t, reader, "old", "later")
	if reader.Skipped != 2 {
		t.Errorf("skipped %d lines, want 2", reader.Skipped)
	}
	addText(t, path, line("slow")[20:])
	addText(t, path+report.RotatedSuffix, line("overtaken"))
	expectIDs(t, reader, "overtaken", "slow")
	if err := os.WriteFile(path, []byte(line("truncated")), 0o600); err != nil {
		t.Fatal(err)
	}
	expectIDs(t, reader, "truncated")
}

// Each step is a poll (?), a record (+), or a part of logrotate's work: the beginning of a copy, its
// end, the truncation, or the renaming of its default mode.
func TestReaderSeesEachRecordOnceUnderLogrotate(t *testing.T) {
	for _, steps := range []string{
		"+ + ? copy finish truncate ? + ?",
		"+ ? + copy finish truncate + ?",
		"+ ? copy finish truncate + + + ?", // the log has outgrown the place where reading stopped
		"+ + + ? copy ? finish ? truncate ? + ?",
		"+ + copy finish ? + ? truncate + ?",
		"+ + copy finish truncate + ?",
		"+ ? copy finish truncate + ? + copy finish truncate + ?",
		"+ ? copy finish truncate ? + copy finish truncate ? + ?",
		"+ ? + rename + ? + rename ? + ?",
	} {
		t.Run(steps, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "log")
			reader := logreader.New(path)
			defer reader.Close()
			var unread []string
			var original []byte
			for number, step := range strings.Fields(steps) {
				var err error
				switch step {
				case "?":
					expectIDs(t, reader, unread...)
					unread = nil
				case "+":
					id := strconv.Itoa(100 + number)
					unread = append(unread, id)
					addText(t, path, line(id))
				case "copy":
					original, err = os.ReadFile(path)
					err = errors.Join(err, os.RemoveAll(path+".1"))
					addText(t, path+".1", string(original[:len(original)/2]))
				case "finish":
					addText(t, path+".1", string(original[len(original)/2:]))
				case "truncate":
					err = os.Truncate(path, 0)
				case "rename":
					err = os.Rename(path, path+".1")
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			if reader.Skipped != 0 {
				t.Errorf("skipped %d lines", reader.Skipped)
			}
		})
	}
}

// After an upgrade the file .1 is the oldest. Where logrotate writes it, it may be the newer.
func TestReaderOrdersTheOlderFilesByTheirRecords(t *testing.T) {
	for _, suffixes := range [][]string{{".1", report.RotatedSuffix, ""}, {report.RotatedSuffix, ".1", ""}} {
		path := filepath.Join(t.TempDir(), "log")
		for day, suffix := range slices.Backward(suffixes) {
			record := recordOf(strconv.Itoa(day))
			record.Time = time.Date(2026, time.May, 1+day, 0, 0, 0, 0, time.UTC)
			addText(t, path+suffix, string(record.Line()))
		}
		reader := logreader.New(path)
		expectIDs(t, reader, "0", "1", "2")
		reader.Close()
	}
}

func FuzzParseLine(f *testing.F) {
	f.Add(recordOf("a").Line())
	f.Add([]byte(`{"format":2,"time":5}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if entry, ok := logreader.ParseLine(text); ok && (entry.Format < 1 || len(entry.Raw) == 0) {
			t.Errorf("took %q for a record", text)
		}
	})
}

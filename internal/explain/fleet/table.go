package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"cudafit/internal/cuda/gpu"
)

// howToList ends every complaint about a table.
const howToList = "nvidia-smi --query-gpu=name,driver_version --format=csv"

var (
	versionForm = regexp.MustCompile(`^[1-9]\d\d(\.\d{1,3}){1,2}$`)
	branchForm  = regexp.MustCompile(`^[1-9]\d\d$`)
	hostForm    = regexp.MustCompile(`^([A-Za-z][\w.-]*|\d+(\.\d+){3})$`)

	// What comes before nvidia-smi's own line when it has gone through `sort | uniq -c`, or through pdsh,
	// clush or `grep -H`.
	countPrefix = regexp.MustCompile(`^ {2,}(\d{1,6}) (\S.*)$`)
	nodePrefix  = regexp.MustCompile(`^([\w./-]+): ?(\S.*)$`)

	// sectionForms are lines that name the node whose output follows: Ansible's, tail's, and a script's own.
	sectionForms = []*regexp.Regexp{
		regexp.MustCompile(`^(\S+) \| (?:CHANGED|SUCCESS) \| rc=0 >>$`),
		regexp.MustCompile(`^[=-]{2,}>? *([\w./-]+?) *<?[=-]{2,}$`),
		regexp.MustCompile(`^([a-z][\w.-]*):?$`),
	}
	// failureForm is what nvidia-smi, ssh and Ansible print for a node that could not be asked.
	failureForm = regexp.MustCompile(`(?i)failed|unable to|no devices|not found|unreachable|timed out|refused|denied`)
)

// tableReader holds what the lines so far have said.
type tableReader struct {
	columns    *columns // from the last header
	headers    int
	sections   []string // the nodes that section lines have named
	unanswered bool     // no row has followed the last of them
	sightings  []sighting
}

// readTable takes nvidia-smi's output with or without its header and with any further columns, joined from
// many nodes or saved by a spreadsheet. A line that may stand for a node is never passed over.
func readTable(text []byte) ([]sighting, error) {
	t := &tableReader{}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n")
	for i, line := range lines {
		if err := t.readLine(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	if len(t.sightings) == 0 {
		return nil, errors.New("it lists no GPU with a driver; save the output of " + howToList)
	}
	if err := t.endSection(); err != nil {
		return nil, err
	}
	// Each run of nvidia-smi prints the header once, so several headers part the nodes. One parts nothing,
	// and nor does one section line, which may be a title.
	for i, s := range t.sightings {
		underOneHeader := t.headers == 1 && s.node.number == 1
		underOneSection := len(t.sections) == 1 && s.node.name == t.sections[0]
		if underOneHeader || underOneSection {
			t.sightings[i].node = node{}
		}
	}
	return t.sightings, nil
}

func (t *tableReader) readLine(line string) error {
	s := sighting{count: 1}
	counted := countPrefix.FindStringSubmatch(line)
	if counted != nil {
		s.count, _ = strconv.Atoi(counted[1]) // it is at most six digits
		line = counted[2]
	}
	line = strings.TrimFunc(line, isBlank)
	if !strings.ContainsFunc(line, isWordy) || strings.HasPrefix(line, "#") || strings.HasPrefix(line, "sep=") {
		return nil
	}
	if name := sectionName(line); name != "" {
		err := t.endSection()
		t.sections = append(t.sections, name)
		t.unanswered = true
		return err
	}
	if len(t.sections) > 0 {
		s.node.name = t.sections[len(t.sections)-1]
	}
	if prefixed := nodePrefix.FindStringSubmatch(line); prefixed != nil {
		s.node.name, line = prefixed[1], prefixed[2]
	}
	if s.node.name != "" {
		s.count = 1 // however many such GPUs it has
	}
	if header := asHeader(line); header != nil {
		t.columns = header
		t.headers++
		return nil
	}
	mark := commonestMark(line)
	if t.columns != nil {
		mark = t.columns.mark
	}
	fields := split(line, mark)
	isTitle := t.columns == nil && len(t.sightings) == 0 && !slices.ContainsFunc(fields, mayBeOfRow)
	if isTitle && !failureForm.MatchString(line) {
		return nil
	}
	if err := t.fill(&s, fields); err != nil {
		return fmt.Errorf("%.80q %w", line, err)
	}
	if s.node == (node{}) && counted == nil {
		s.node.number = t.headers
	}
	t.sightings = append(t.sightings, s)
	t.unanswered = false
	return nil
}

// endSection refuses a node without a row. Its complaint went to standard error, and not into the file.
func (t *tableReader) endSection() error {
	if t.unanswered {
		return fmt.Errorf("no GPU is listed for the node %.80q; fix that, or remove its name",
			t.sections[len(t.sections)-1])
	}
	return nil
}

// fill reads a row. Its error goes on from the quoted line.
func (t *tableReader) fill(s *sighting, fields []string) error {
	at := t.columns
	if at == nil {
		at = guessColumns(fields)
	}
	field := func(i int) string {
		if i < 0 || i >= len(fields) {
			return ""
		}
		return fields[i]
	}
	s.gpu, s.driver = field(at.gpu), field(at.driver)
	s.capability = gpu.Parse(field(at.capability))
	nodeName := field(at.node)
	// Beside a column "GPU", one called "name" is the node's, unless the first only numbers the cards.
	if at.name >= 0 && at.name != at.gpu {
		if strings.ContainsFunc(s.gpu, unicode.IsLetter) {
			nodeName = cmp.Or(nodeName, field(at.name))
		} else {
			s.gpu = field(at.name)
		}
	}
	if s.gpu == "" || s.driver == "" {
		return errors.New("is no GPU with a driver version; fix that node's line, or remove it")
	}
	if !versionForm.MatchString(s.driver) && !branchForm.MatchString(s.driver) {
		return fmt.Errorf("has the driver %.40q, and not one such as 535.183.01; "+
			"in a spreadsheet, keep that column as text", s.driver)
	}
	s.node.name = cmp.Or(nodeName, s.node.name)
	if at.count >= 0 {
		count, err := strconv.ParseUint(field(at.count), 10, 20)
		if err != nil {
			return fmt.Errorf("has %.40q for a number of nodes", field(at.count))
		}
		// The row is its own nodes, whatever it calls them.
		s.count, s.node = int(count), node{number: -1 - len(t.sightings)}
	}
	return nil
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' } // joined files have a mark each
func isWordy(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// mayBeOfRow tells a field of a row from the title of a sheet.
func mayBeOfRow(field string) bool { return versionForm.MatchString(field) || isModel(field) }

func isModel(field string) bool {
	_, known := gpu.Find(field)
	return known && strings.ContainsFunc(field, unicode.IsLetter) // 4090 alone may be a size
}

func sectionName(line string) string {
	for _, form := range sectionForms {
		if found := form.FindStringSubmatch(line); found != nil && !isModel(found[1]) {
			return found[1]
		}
	}
	return ""
}

package txn

import (
	"fmt"

	"cudafit/internal/setup/confedit"
)

// Document is a file of settings in a draft.
type Document struct {
	*confedit.Document
	File   *File
	syntax confedit.Syntax
}

// Parse opens a file of settings. One that does not exist is empty.
func (d *Draft) Parse(path string, syntax confedit.Syntax) (Document, error) {
	f, err := d.Open(path)
	if err != nil {
		return Document{}, err
	}
	doc := Document{File: f, syntax: syntax}
	doc.Document, err = confedit.Parse(syntax, f.New.Text)
	return doc, doc.Wrap(err)
}

// Wrap names the file in an error.
func (doc Document) Wrap(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", doc.File.Place, err)
	}
	return nil
}

// Save takes the document's edits into the draft.
func (doc Document) Save() {
	if doc.File.New.Exists || doc.Text() != "" {
		doc.File.New = Holding(doc.Text())
	}
}

// Prune deletes a value, and the tables above it that held nothing else.
func (doc Document) Prune(key confedit.Key) error {
	defer doc.Save()
	err := doc.Delete(key)
	for table := key.Parent(); err == nil && len(table) > 0 && len(doc.Names(table)) == 0; table = table.Parent() {
		err = doc.Delete(table)
	}
	return doc.Wrap(err)
}

// Get reads a value, and leaves into alone if there is none.
func Get[T any](doc Document, key confedit.Key, into *T) error {
	return doc.Wrap(confedit.Get(doc.Document, key, into))
}

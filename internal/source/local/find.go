package local

import (
	"context"
	"sync"
)

// Trouble is why an engine could not answer.
type Trouble struct {
	Engine string
	error
}

func (t Trouble) Unwrap() error { return t.error }

// askAll asks the engines side by side, and keeps their order. One that cannot answer is no reason to fail,
// since a client is often installed where its daemon does not run: troubles says which did not.
func askAll[T any](engines []Engine, ask func(Engine) ([]T, error)) (found []T, troubles []Trouble) {
	answers := make([][]T, len(engines))
	errs := make([]error, len(engines))
	var group sync.WaitGroup
	for i, engine := range engines {
		group.Go(func() { answers[i], errs[i] = ask(engine) })
	}
	group.Wait()
	for i := range engines {
		found = append(found, answers[i]...)
		if errs[i] != nil {
			troubles = append(troubles, Trouble{engines[i].Name(), errs[i]})
		}
	}
	return found, troubles
}

// FindImages lists the image of the given name in each engine that has one.
func FindImages(ctx context.Context, engines []Engine, name string) (found []*Image, troubles []Trouble) {
	return askAll(engines, func(engine Engine) ([]*Image, error) {
		img, err := engine.Image(ctx, name)
		if img == nil {
			return nil, err
		}
		return []*Image{img}, nil
	})
}

// FindContainers lists what each engine gives for the name.
func FindContainers(ctx context.Context, engines []Engine, name string) (found []*Container, troubles []Trouble) {
	return askAll(engines, func(engine Engine) ([]*Container, error) { return engine.Containers(ctx, name) })
}

package metrics

import (
	"slices"

	"cudafit/internal/config"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/driver"
	"cudafit/internal/report"
)

// classify gives a record's labels. When the host wins, the reason is why the newest rival lost.
func classify(r report.Record) (winner, why string) {
	applied := r.Outcome == report.Applied && r.Winner != nil
	switch {
	case applied && r.Winner.Source == report.FromCompat:
		return string(report.FromCompat), newer
	case applied && r.Winner.Source == report.FromHost:
		return string(report.FromHost), rivalsReason(r.Losers)
	case r.Error != "":
		return nobody, failed
	case r.Outcome == report.Audited:
		return nobody, audit
	case r.Policy == string(config.Off):
		return nobody, off
	}
	return nobody, other
}

func rivalsReason(losers []report.Library) string {
	if len(losers) == 0 {
		return noCompat
	}
	rival := slices.MaxFunc(losers, func(a, b report.Library) int {
		return driver.Release(a.DriverVersion).Compare(driver.Release(b.DriverVersion))
	})
	if !slices.Contains(reason.Codes, rival.Reason) {
		return other
	}
	return string(rival.Reason)
}

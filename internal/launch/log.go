package launch

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"cudafit/internal/report"
)

// Log adds the start of a program to the user's decision log, as the hook does for a container's. The program, or
// Apptainer's image, stands for the image. A machine without a GPU logs nothing.
func (r Result) Log(request Request, began time.Time, trouble error) error {
	record, settings := r.record, request.Config
	if record.Host == nil || len(record.Host.GPUs) == 0 {
		return nil
	}
	record.Format, record.Time = report.Format, began.UTC()
	record.DurationMS = float64(time.Since(began).Microseconds()) / 1000
	record.Container = report.Container{
		ID:    report.Text("run-" + strconv.Itoa(os.Getpid())),
		Name:  report.Text(filepath.Base(request.Program)),
		Image: report.Text(cmp.Or(os.Getenv("APPTAINER_CONTAINER"), request.Program)),
	}
	if job := os.Getenv("SLURM_JOB_ID"); job != "" {
		record.Container.ID = report.Text("slurm-" + job)
	}
	if trouble != nil {
		record.Error = report.Text(trouble.Error())
		if settings.Strict && !settings.Audit {
			record.Outcome = report.Refused
		}
	}
	return report.Append(settings.LogFile, int64(settings.LogMaxMiB)<<20, record)
}

package toolkit

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
)

// DisableVariable turns the legacy hook's check of requirements off.
const DisableVariable = "NVIDIA_DISABLE_REQUIRE"

// Refusal says why NVIDIA's legacy hook refuses to start a container with the given environment, or
// gives "". The hook holds each NVIDIA_REQUIRE_* against the host's own driver, whatever compat there
// is, and against each GPU. A condition on something unknown counts as met.
func (h Host) Refusal(env []string) string {
	requirements := requirementsOf(env)
	for _, variable := range slices.Sorted(maps.Keys(requirements)) {
		alternatives := strings.Fields(requirements[variable])
		for _, card := range h.GPUs {
			met, err := h.meetsAny(alternatives, card)
			if err != nil {
				return variable + " has " + err.Error()
			}
			if !met {
				return variable + " asks for " + alternatives[0]
			}
		}
	}
	return ""
}

// requirementsOf gives each requirement by the variable that it comes from.
func requirementsOf(env []string) map[string]string {
	values := map[string]string{}
	for _, setting := range env {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	if disabled, err := strconv.ParseBool(values[DisableVariable]); err == nil && disabled {
		return nil
	}
	requirements := map[string]string{}
	for name, value := range values {
		if strings.HasPrefix(name, "NVIDIA_REQUIRE_") && !strings.HasPrefix(name, "NVIDIA_REQUIRE_JETPACK") {
			requirements[name] = value
		}
	}
	// An image from before these variables requires the CUDA that it has.
	version, err := driver.ParseCUDA(values["CUDA_VERSION"])
	if err == nil && values["NVIDIA_REQUIRE_CUDA"] == "" {
		requirements["CUDA_VERSION"] = "cuda>=" + version.String()
	}
	return requirements
}

// meetsAny stops at the first alternative that holds, as the hook does: a mistake after it is not seen.
func (h Host) meetsAny(alternatives []string, card driver.GPU) (bool, error) {
	for _, alternative := range alternatives {
		met, err := h.meetsAll(alternative, card)
		if met || err != nil {
			return met, err
		}
	}
	return len(alternatives) == 0, nil
}

func (h Host) meetsAll(conditions string, card driver.GPU) (bool, error) {
	for _, condition := range strings.FieldsFunc(conditions, func(r rune) bool { return r == ',' }) {
		met, err := h.meets(condition, card)
		if !met {
			return false, err
		}
	}
	return true, nil
}

var (
	versionCondition = regexp.MustCompile(`^(cuda|driver|arch)(=|!=|<=?|>=?)([0-9][0-9.]*)$`)
	brandCondition   = regexp.MustCompile(`^brand(=|!=)([^<>=!].*)$`)
)

func (h Host) meets(condition string, card driver.GPU) (bool, error) {
	lower := strings.ToLower(condition)
	if match := brandCondition.FindStringSubmatch(lower); match != nil {
		brands := brandsOf(card)
		return brands == nil || slices.Contains(brands, match[2]) == (match[1] == "="), nil
	}
	match := versionCondition.FindStringSubmatch(lower)
	if match == nil {
		return false, fmt.Errorf("the invalid expression %q", condition)
	}
	var own string
	switch subject := match[1]; {
	case subject == "cuda":
		own = h.CUDA.String()
	case subject == "driver" && !strings.Contains(string(h.Release), ".") && h.Release != "":
		own = string(h.Release) + ".9999" // a branch stands for its latest release
	case subject == "driver":
		own = string(h.Release)
	case card.Capability != 0:
		own = fmt.Sprintf("%d.%d", card.Capability.Major(), card.Capability%10)
	}
	switch order, operator := slices.Compare(numbers(own), numbers(match[3])), match[2]; {
	case own == "":
		return true, nil
	case operator == "!=":
		return order != 0, nil
	default:
		return strings.Contains(operator, [...]string{"<", "=", ">"}[order+1]), nil
	}
}

// numbers splits a version, and drops zeros at its end, so that 12.0 equals 12.
func numbers(version string) []int {
	var parts []int
	for _, field := range strings.FieldsFunc(version, func(r rune) bool { return r == '.' }) {
		n, _ := strconv.Atoi(field) // only digits get here, and too many give the largest number
		parts = append(parts, n)
	}
	for len(parts) > 0 && parts[len(parts)-1] == 0 {
		parts = parts[:len(parts)-1]
	}
	return parts
}

// brandNames are the hook's words for NVML's brands, by their numbers.
var brandNames = []string{
	"unknown", "quadro", "tesla", "nvs", "grid", "geforce", "titan", "vapps", "vpc", "vcs", "vws", "cloudgaming",
	"quadrortx", "nvidiartx", "nvidia", "geforcertx", "titanrtx",
}

// brandsOf gives NVML's brand, or else those that drivers have given to cards of this product line.
// NVIDIA's images name both of each pair.
func brandsOf(card driver.GPU) []string {
	if card.Brand > 0 && int(card.Brand) < len(brandNames) {
		return []string{brandNames[card.Brand]}
	}
	words := strings.Fields(strings.ToLower(card.Model))
	for _, line := range [][]string{
		{"geforce", "geforcertx"}, {"titan", "titanrtx"}, {"quadro", "quadrortx"}, {"tesla", "nvidia"},
	} {
		if slices.Contains(words, line[0]) {
			return line
		}
	}
	switch _, known := gpu.Find(card.Model); {
	case !known || slices.Contains(words, "grid"):
		return nil
	case slices.Contains(words, "rtx"):
		return []string{"nvidiartx", "nvidia"}
	}
	return []string{"nvidia"}
}

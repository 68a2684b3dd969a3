package fleet

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"cudafit/internal/cuda/gpu"
)

// object is a part of a Kubernetes Node, or of a list of them.
type object struct {
	Kind     string
	Items    []object
	Metadata struct {
		Name                string
		Labels, Annotations map[string]string
	}
	Status struct {
		Capacity map[string]string
	}
}

// readNodes takes one document, or those of several clusters one after the other.
func readNodes(text []byte) ([]sighting, error) {
	var sightings []sighting
	total := 0
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		var document object
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("it is not the JSON of kubectl get nodes -o json: %w", err)
		}
		items := document.Items
		if items == nil {
			items = []object{document}
		}
		for _, item := range items {
			if item.Kind != "Node" && item.Kind != "" { // the API's own lists leave the kind out
				return nil, fmt.Errorf("it lists a %s; save kubectl get nodes -o json", item.Kind)
			}
			total++
			if s, hasGPU := item.sighting(); hasGPU {
				s.node.number = total // two clusters may use one name
				sightings = append(sightings, s)
			}
		}
	}
	if len(sightings) == 0 {
		return nil, fmt.Errorf("none of its %d nodes has an NVIDIA GPU, or the label nvidia.com/gpu.product", total)
	}
	return sightings, nil
}

// sighting goes by the labels of NVIDIA's GPU feature discovery, and else by those of GKE, EKS and Karpenter.
// A node that has a GPU and lacks them is kept, so that it shows as one that could not be judged.
func (n object) sighting() (s sighting, hasGPU bool) {
	labels := n.Metadata.Labels
	const onGKE = "cloud.google.com/cuda.driver-version.full"
	s = sighting{
		node:  node{name: n.Metadata.Name},
		count: 1,
		arch:  labels["kubernetes.io/arch"],
		gpu:   labels["nvidia.com/gpu.product"],
		driver: cmp.Or(labels["nvidia.com/cuda.driver-version.full"], labels[onGKE], n.Metadata.Annotations[onGKE],
			olderDriverLabels(labels)),
	}
	s.capability = gpu.Parse(labels["nvidia.com/gpu.compute.major"] + "." + labels["nvidia.com/gpu.compute.minor"])
	// Time-slicing and MIG add to the product's name, and change nothing about the driver.
	s.gpu, _, _ = strings.Cut(strings.TrimSuffix(s.gpu, "-SHARED"), "-MIG-")
	for _, key := range []string{"cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator"} {
		if s.gpu == "" && strings.HasPrefix(labels[key], "nvidia") {
			s.gpu = labels[key]
		}
	}
	if s.gpu == "" && labels["karpenter.k8s.aws/instance-gpu-manufacturer"] == "nvidia" {
		s.gpu = labels["karpenter.k8s.aws/instance-gpu-name"]
	}
	return s, s.gpu != "" || s.driver != "" || labels["nvidia.com/gpu.present"] == "true" || n.offersGPUs()
}

func (n object) offersGPUs() bool {
	for resource, amount := range n.Status.Capacity {
		isGPU := strings.HasPrefix(resource, "nvidia.com/gpu") || strings.HasPrefix(resource, "nvidia.com/mig-")
		if isGPU && amount != "0" {
			return true
		}
	}
	return false
}

// olderDriverLabels joins the parts of a version, of which the last may be empty.
func olderDriverLabels(labels map[string]string) string {
	var parts []string
	for _, part := range []string{"major", "minor", "rev"} {
		parts = append(parts, labels["nvidia.com/cuda.driver."+part])
	}
	return strings.TrimRight(strings.Join(parts, "."), ".")
}

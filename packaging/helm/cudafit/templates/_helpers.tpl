{{- define "cudafit.name" -}}
{{ ternary .Release.Name (printf "%s-cudafit" .Release.Name) (contains "cudafit" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "cudafit.selector" -}}
app.kubernetes.io/name: cudafit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cudafit.labels" -}}
{{ include "cudafit.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A map whose values Kubernetes takes only as text, though --set makes booleans and numbers. */}}
{{- define "cudafit.strings" -}}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{ $key | quote }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* config.toml. Its values are written as in JSON. YAML reads a bare off as false. */}}
{{- define "cudafit.settings" -}}
# Written from the values of the Helm release {{ .Release.Namespace }}/{{ .Release.Name }}.
{{- $config := deepCopy (.Values.config | default dict) }}
{{- if eq (.Values.platform | default "") "gke" }}
{{- $_ := set $config "compat_store" (get $config "compat_store" | default (include "cudafit.store" .)) }}
{{- end }}
{{- range $key, $value := omit $config "image_policy" }}
{{- if and (eq $key "policy") (not $value) }}
policy = "off"
{{- else }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- with get $config "image_policy" }}
[image_policy]
{{- range . }}
{{ toJson .image }} = {{ toJson (.policy | default "off") }}
{{- end }}
{{- end }}
{{ end }}

{{/* Container-Optimized OS has a read-only / and a noexec /var. */}}
{{- define "cudafit.installDir" -}}
{{ .Values.installDir | default (eq (.Values.platform | default "") "gke" | ternary "/home/kubernetes/bin/cudafit" "/opt/cudafit") | clean }}
{{- end }}

{{- define "cudafit.store" -}}
{{ eq (.Values.platform | default "") "gke" | ternary "/home/kubernetes/bin/cudafit-compat" "/var/lib/cudafit/compat" }}
{{- end }}

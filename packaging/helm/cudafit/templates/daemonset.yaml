{{- $installDir := include "cudafit.installDir" . }}
{{- $logDir := get (.Values.config | default dict) "log_file" | default "/var/log/cudafit/decisions.jsonl" | dir }}
{{- $store := get (.Values.config | default dict) "compat_store" | default (include "cudafit.store" .) | clean }}
{{- $compat := .Values.compat | default dict }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion | toJson | trimAll "\"" }}
{{- $image := printf "%s:%s" .Values.image.repository $tag }}
{{- if has $store (list $installDir $logDir) }}
{{- fail "config.compat_store needs a directory of its own" }}
{{- end }}
{{- $security := deepCopy (.Values.securityContext | default dict) }}
{{- $nobody := mergeOverwrite (deepCopy $security) (dict "runAsUser" 65534 "runAsGroup" 65534 "runAsNonRoot" true) }}
{{- $_ := set $nobody "privileged" false }}
{{- $_ = unset $nobody "seLinuxOptions" }}
{{- if eq (.Values.platform | default "") "openshift" }}
{{- $_ = set $security "seLinuxOptions" (get $security "seLinuxOptions" | default (dict "type" "spc_t")) }}
{{- end }}
{{- $address := .Values.metrics.address | default "" }}
{{- $port := int .Values.metrics.port }}
{{- if and $address (not .Values.hostNetwork) }}
{{- fail "metrics.address needs hostNetwork=true: the kubelet could not reach the pod's health endpoints there" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "cudafit.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "cudafit.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "cudafit.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      {{- /* The old pod goes once the new one is connected, so no container falls between them. */}}
      maxSurge: {{ ternary 0 .Values.upgradeAtOnce (eq true .Values.hostNetwork) }}
      maxUnavailable: {{ ternary .Values.upgradeAtOnce 0 (eq true .Values.hostNetwork) }}
  template:
    metadata:
      labels:
        {{- include "cudafit.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- include "cudafit.strings" . | trim | nindent 8 }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: nri-plugin
        checksum/config: {{ include "cudafit.settings" . | sha256sum | quote }}
        {{- if .Values.metrics.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ $port | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- include "cudafit.strings" . | trim | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- if eq (.Values.platform | default "") "openshift" }}
      serviceAccountName: {{ include "cudafit.name" . }}
      {{- end }}
      terminationGracePeriodSeconds: 10
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- include "cudafit.strings" . | trim | nindent 8 }}
      {{- end }}
      {{- range $key := list "affinity" "tolerations" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if $compat.images }}
      initContainers:
        - name: copy-tool
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/cudafit/compat-fill, copy, /run/cudafit/tool/compat-fill]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml $nobody | nindent 12 }}
          volumeMounts:
            - name: tool
              mountPath: /run/cudafit/tool
      {{- end }}
      containers:
        - name: nri-plugin
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - {{ printf "--socket=/run/nri/%s" (base .Values.nri.socket) | quote }}
            - --index={{ .Values.nri.index | toString | atoi | printf "%02d" }}
            - {{ printf "--install-dir=%s" $installDir | quote }}
            - --config=/run/settings/config.toml
            - {{ printf (ternary "--metrics-address=[%s]:%d" "--metrics-address=%s:%d" (contains ":" $address)) $address $port | quote }}
            - --prune-compat
            {{- if $compat.images }}
            - --compat-staging=/run/staging
            {{- end }}
            {{- range $compat.images }}
            - --compat-image={{ . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ $port }}
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            httpGet:
              {{- with $address }}
              host: {{ . | quote }}
              {{- end }}
              path: {{ $path }}
              port: metrics
            timeoutSeconds: 5
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml $security | nindent 12 }}
          volumeMounts:
            {{- /* The directory and not the socket, which the runtime makes anew when it restarts. */}}
            - name: nri
              mountPath: /run/nri
              readOnly: true
            - name: settings
              mountPath: /run/settings
              readOnly: true
            - name: install
              mountPath: {{ $installDir | quote }}
            {{- if ne $logDir $installDir }}
            - name: log
              mountPath: {{ $logDir | quote }}
              readOnly: true
            {{- end }}
            - name: store
              mountPath: {{ $store | quote }}
            {{- range $number, $_ := $compat.images }}
            - name: staging-{{ $number }}
              mountPath: /run/staging/{{ $number }}
            {{- end }}
        {{- /* These are no init containers, so an image that is slow or wrong never holds up the plugin. */}}
        {{- range $number, $listed := $compat.images }}
        - name: compat-{{ $number }}
          image: {{ $listed | quote }}
          imagePullPolicy: {{ $compat.pullPolicy | default "IfNotPresent" }}
          {{- $flags := list "--staging=/run/cudafit/staging" (printf "--image=%s" $listed) }}
          command: {{ concat (list "/run/cudafit/tool/compat-fill" "add") $flags | toJson }}
          env:
            {{- /* NVIDIA's images ask for all GPUs, and its runtime would refuse them on an older driver. */}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          startupProbe:
            exec:
              command: {{ concat (list "/run/cudafit/tool/compat-fill" "check") $flags | toJson }}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml ($compat.resources | default $.Values.resources) | nindent 12 }}
          securityContext:
            {{- toYaml $nobody | nindent 12 }}
          volumeMounts:
            - name: tool
              mountPath: /run/cudafit/tool
              readOnly: true
            - name: staging-{{ $number }}
              mountPath: /run/cudafit/staging
        {{- end }}
      volumes:
        - name: store
          hostPath:
            path: {{ $store | quote }}
            type: DirectoryOrCreate
        {{- if $compat.images }}
        - name: tool
          emptyDir: {}
        {{- end }}
        {{- range $number, $_ := $compat.images }}
        - name: staging-{{ $number }}
          emptyDir: {}
        {{- end }}
        - name: nri
          hostPath:
            path: {{ dir .Values.nri.socket | quote }}
            type: Directory
        - name: settings
          configMap:
            name: {{ include "cudafit.name" . }}
        - name: install
          hostPath:
            path: {{ $installDir | quote }}
            type: DirectoryOrCreate
        {{- if ne $logDir $installDir }}
        - name: log
          hostPath:
            path: {{ $logDir | quote }}
            type: DirectoryOrCreate
        {{- end }}

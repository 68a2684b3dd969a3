version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - gocyclo
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # Who may import whom. docs/architecture.md draws the same.
    depguard:
      rules:
        the hook links no command-line, registry or NRI code:
          list-mode: strict
          files:
            - "**/cmd/{oci-hook,oci-runtime}/*.go"
            - "**/internal/{hook,hook/detach,hookspec,bundle,host,discover,runtimes,mps,survey,account,report}/*.go"
            - "**/internal/{choose,decide,predict,plan,plan/gather,apply,driver,cuda/*,config}/*.go"
            - "**/internal/{elfinfo,elfinfo/shim,loader,loader/ldcache}/*.go"
            - "**/internal/{rootfs,rootfs/mount,probe,probe/jail,store,wrapper,atomicfile,paths,version}/*.go"
            - "!$test"
          allow:
            - $gostd
            - cudafit/internal/
            - github.com/cyphar/filepath-securejoin/pathrs-lite
            - github.com/opencontainers/runtime-spec/specs-go
            - github.com/pelletier/go-toml/v2/unstable
            - github.com/tidwall/gjson
            - golang.org/x/sys/cpu
            - golang.org/x/sys/unix
          deny:
            - {pkg: cudafit/internal/cdi, desc: the hook must stay small}
            - {pkg: cudafit/internal/cli, desc: the hook must stay small}
            - {pkg: cudafit/internal/doctor, desc: the hook must stay small}
            - {pkg: cudafit/internal/setup, desc: the hook must stay small}
            - {pkg: cudafit/internal/source, desc: the hook must stay small}
            - {pkg: cudafit/internal/explain, desc: the hook must stay small}
            - {pkg: cudafit/internal/launch, desc: the hook must stay small}
            - {pkg: cudafit/internal/nri, desc: the hook must stay small}
            - {pkg: cudafit/internal/store/, desc: the hook only reads the store}
            - {pkg: cudafit/internal/probe/cudalib, desc: only cuda-probe may load a library}
        the judge, the choice and the decision are pure:
          list-mode: strict
          files: ["**/internal/{predict,choose,decide}/*.go", "!$test"]
          allow:
            - cmp$
            - errors$
            - fmt$
            - runtime$
            - slices$
            - strconv$
            - strings$
            - cudafit/internal/config$
            - cudafit/internal/cuda/
            - cudafit/internal/driver
            - cudafit/internal/predict$
        only rootfs touches a container's files:
          files: ["**/internal/{discover,loader,loader/ldcache,runtimes,survey,plan,apply,cuda/*,driver,elfinfo}/*.go", "!$test"]
          deny:
            - {pkg: os, desc: go through rootfs}
            - {pkg: syscall, desc: go through rootfs}
            - {pkg: golang.org/x/sys/unix, desc: go through rootfs}
            - {pkg: path/filepath, desc: an image's paths are not this machine's}
        only rootfs and the jail mount:
          files: ["**/internal/**/*.go", "!**/internal/rootfs/**", "!**/internal/probe/jail/*.go", "!$test"]
          deny:
            - {pkg: cudafit/internal/rootfs/mount, desc: go through rootfs}
        only the hook applies a plan:
          files: ["**/internal/**/*.go", "!**/internal/{hook,apply}/*.go", "!$test"]
          deny:
            - {pkg: cudafit/internal/apply, desc: other commands change no container}
            - {pkg: cudafit/internal/hook$, desc: hookspec describes the hook}
    errcheck:
      # Closing what was only read, and printing, have no failure that a caller could act on.
      exclude-functions:
        - golang.org/x/sys/unix.Close
        - (*os.File).Close
        - (io.Closer).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocyclo:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
run:
  allow-parallel-runners: true
  build-tags: [gpu, cluster, crio]

name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-24.04
    defaults:
      run:
        shell: bash -el {0}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the version comes from the history
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: release
          create-args: -c conda-forge kubernetes-helm=4.2.0 syft=1.44.0
      - name: The tag is on the commit that set VERSION
        run: test "$GITHUB_REF_NAME" = "v$(make -s version)"
      - run: make release
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md dist/*
        env:
          GH_TOKEN: ${{ github.token }}

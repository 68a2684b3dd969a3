# The package managers and the sandbox that tests/harm runs inside containers.
debian bubblewrap dpkg rpm binutils

# The tools that make the environments in which tests/harm looks for a CUDA runtime.
conda environments python=3.12 pip wheel conda poetry uv pixi

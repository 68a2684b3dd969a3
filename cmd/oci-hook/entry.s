#include "textflag.h"

// Go's runtime calls the function that _cgo_init points to before it starts a thread. Package detach says why the
// hook needs that. It is set here, so that only this program forks, however it is built.
DATA _cgo_init(SB)/8, $cudafit∕internal∕hook∕detach·entry(SB)
GLOBL _cgo_init(SB), NOPTR, $8

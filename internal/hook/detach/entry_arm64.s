#include "textflag.h"
#include "go_asm.h"

#define SYS_close      57
#define SYS_pipe2      59
#define SYS_read       63
#define SYS_ppoll      73
#define SYS_exit_group 94
#define SYS_kill       129
#define SYS_setrlimit  164
#define SYS_prctl      167
#define SYS_getppid    173
#define SYS_clone      220
#define SYS_wait4      260
#define O_CLOEXEC      0x80000

// It is the same as entry_amd64.s, which has the comments.
TEXT ·entry(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $SYS_getppid, R8
	SVC
	MOVD $·starterID(SB), R1
	MOVD R0, (R1)

	MOVD $·pipe(SB), R9
	MOVD R9, R0
	MOVD $O_CLOEXEC, R1
	MOVD $SYS_pipe2, R8
	SVC
	CBNZ R0, alone

	MOVD $const_sigchld, R0
	MOVD ZR, R1
	MOVD $SYS_clone, R8
	SVC
	CMP  $0, R0
	BGT  parent
	BEQ  child

alone:
	MOVD ZR, (R9)
	B    hook

child:
	MOVD $const_setDeathSignal, R0
	MOVD $const_sigkill, R1
	MOVD $SYS_prctl, R8
	SVC

hook:
	MOVD $const_lifted, R10
lift:
	RBIT R10, R0
	CLZ  R0, R0
	SUB  $1, R10, R11
	AND  R11, R10
	MOVD $·unlimited(SB), R1
	MOVD $SYS_setrlimit, R8
	SVC
	CBNZ R10, lift

	MOVD $const_setTimerSlack, R0
	MOVD $const_slackNanoseconds, R1
	MOVD $SYS_prctl, R8
	SVC
	RET

parent:
	MOVD R0, R19
	MOVW 4(R9), R0
	MOVD $SYS_close, R8
	SVC
	MOVW (R9), R20
	MOVD $·watch(SB), R21
	MOVW R20, (R21)
	MOVD $·message(SB), R22

listen:
	MOVD R21, R0
	MOVD $1, R1
	MOVD $·patience(SB), R2
	MOVD ZR, R3
	MOVD $SYS_ppoll, R8
	SVC
	CBZ  R0, stuck

	MOVD  R20, R0
	MOVD  R22, R1
	MOVD  $1, R2
	MOVD  $SYS_read, R8
	SVC
	CMP   $1, R0
	BNE   died
	MOVBU (R22), R0
	TST   $const_notYet, R0
	BNE   listen
	TST   $const_noWait, R0
	BNE   exit

reap:
	MOVD R19, R0
	MOVD ZR, R1
	MOVD ZR, R2
	MOVD ZR, R3
	MOVD $SYS_wait4, R8
	SVC

exit:
	MOVBU (R22), R0
	AND   $1, R0
	MOVD  $SYS_exit_group, R8
	SVC

died:
	MOVD ZR, R0
	MOVD R21, R1
	MOVD $1, R2
	MOVD $SYS_read, R8
	SVC
	B    reap

stuck:
	MOVD R19, R0
	MOVD $const_sigkill, R1
	MOVD $SYS_kill, R8
	SVC
	B    exit

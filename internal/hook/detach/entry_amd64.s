#include "textflag.h"
#include "go_asm.h"

#define SYS_read       0
#define SYS_close      3
#define SYS_poll       7
#define SYS_clone      56
#define SYS_wait4      61
#define SYS_kill       62
#define SYS_getppid    110
#define SYS_prctl      157
#define SYS_arch_prctl 158
#define SYS_setrlimit  160
#define SYS_exit_group 231
#define SYS_pipe2      293
#define O_CLOEXEC      0x80000
#define ARCH_SET_FS    0x1002

// It is called as a C function, before Go's runtime has a thread or a heap. Only the child returns.
TEXT ·entry(SB), NOSPLIT|NOFRAME, $0-0
	// starterID = getppid()
	MOVL $SYS_getppid, AX
	SYSCALL
	MOVQ AX, ·starterID(SB)

	// if pipe2(&pipe, O_CLOEXEC) != 0 { goto alone }
	LEAQ ·pipe(SB), DI
	MOVL $O_CLOEXEC, SI
	MOVL $SYS_pipe2, AX
	SYSCALL
	TESTQ AX, AX
	JNE   alone

	// pid = fork()
	MOVL $const_sigchld, DI
	XORL SI, SI
	MOVL $SYS_clone, AX
	SYSCALL
	TESTQ AX, AX
	JGT   parent
	JEQ   child

alone:
	MOVQ $0, ·pipe(SB)
	JMP  hook

child:
	// prctl(PR_SET_PDEATHSIG, SIGKILL)
	MOVL $const_setDeathSignal, DI
	MOVL $const_sigkill, SI
	MOVL $SYS_prctl, AX
	SYSCALL

hook:
	// for each resource in lifted { setrlimit(resource, &unlimited) }
	MOVL $const_lifted, R8
lift:
	BSFL R8, DI
	BTRL DI, R8
	LEAQ ·unlimited(SB), SI
	MOVL $SYS_setrlimit, AX
	SYSCALL
	TESTL R8, R8
	JNE   lift

	// prctl(PR_SET_TIMERSLACK, slackNanoseconds)
	MOVL $const_setTimerSlack, DI
	MOVL $const_slackNanoseconds, SI
	MOVL $SYS_prctl, AX
	SYSCALL

	// The runtime leaves it to this function to give the first thread its thread-local word, at -8(FS).
	MOVL $ARCH_SET_FS, DI
	LEAQ ·threadLocal+64(SB), SI
	MOVL $SYS_arch_prctl, AX
	SYSCALL
	RET

parent:
	// close(pipe[1]); watch.fd = pipe[0]
	MOVQ AX, R12
	MOVL ·pipe+4(SB), DI
	MOVL $SYS_close, AX
	SYSCALL
	MOVL ·pipe(SB), AX
	MOVL AX, ·watch(SB)

listen:
	// if poll(&watch, 1, patience) == 0 { goto stuck }
	LEAQ ·watch(SB), DI
	MOVL $1, SI
	MOVL $(const_patienceSeconds*1000), DX
	MOVL $SYS_poll, AX
	SYSCALL
	TESTQ AX, AX
	JEQ   stuck

	// if read(pipe[0], &message, 1) != 1 { goto died }
	MOVL ·pipe(SB), DI
	LEAQ ·message(SB), SI
	MOVL $1, DX
	MOVL $SYS_read, AX
	SYSCALL
	CMPQ AX, $1
	JNE  died
	TESTB $const_notYet, ·message(SB)
	JNE   listen
	TESTB $const_noWait, ·message(SB)
	JNE   exit

reap:
	// wait4(pid, nil, 0, nil)
	MOVQ R12, DI
	XORL SI, SI
	XORL DX, DX
	XORL R10, R10
	MOVL $SYS_wait4, AX
	SYSCALL

exit:
	// exit(message & 1)
	MOVBLZX ·message(SB), DI
	ANDL    $1, DI
	MOVL    $SYS_exit_group, AX
	SYSCALL

died:
	// crun fails if it cannot hand over the state: read(0, &watch, 1)
	XORL DI, DI
	LEAQ ·watch(SB), SI
	MOVL $1, DX
	MOVL $SYS_read, AX
	SYSCALL
	JMP  reap

stuck:
	// kill(pid, SIGKILL)
	MOVQ R12, DI
	MOVL $const_sigkill, SI
	MOVL $SYS_kill, AX
	SYSCALL
	JMP  exit

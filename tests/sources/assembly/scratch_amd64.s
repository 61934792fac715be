TEXT ·scratch(SB), 4, $0-16
	MOVQ value+0(FP), R14
	MOVQ R14, ret+8(FP)
	RET

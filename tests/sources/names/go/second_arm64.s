TEXT ·second(SB),4,$0-24
	MOVD second+8(FP), R0
	MOVD R0, ret+16(FP)
	RET

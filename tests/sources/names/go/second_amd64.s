TEXT ·second(SB),4,$0-24
	MOVQ second+8(FP), AX
	MOVQ AX, ret+16(FP)
	RET

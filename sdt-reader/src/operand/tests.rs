use super::*;
use Architecture::*;
use proptest::prelude::*;

/// Each operand as `TYPE WHERE`, with `?` for one that was not parsed.
fn parsed(text: &str, architecture: Architecture) -> Vec<String> {
    let describe = |argument: Argument| {
        let kind = if argument.is_float {
            'f'
        } else if argument.is_signed {
            'i'
        } else {
            'u'
        };
        let place = match argument.location {
            None => "?".to_owned(),
            Some(memory @ Location::Memory(_)) => format!("[{memory}]"),
            Some(location) => location.to_string(),
        };
        format!("{kind}{} {place}", argument.size)
    };
    parse_arguments(text, architecture, 8).into_iter().map(describe).collect()
}

#[test]
fn x86() {
    assert_eq!(
        parsed("4@sym+8(%rip) -4@8+sym(%rip) -4@$-1 8@(%rsp) 1@-96(%rbp,%rax,8)", X86_64),
        ["u4 [sym+8]", "i4 [sym+8]", "i4 -1", "u8 [rsp+0]", "u1 [rbp+rax*8-96]"]
    );
    assert_eq!(
        parsed("8f@%rax 1@%ah -1@%sil 2@%r10w 4@table(,%rdx,4) %rdi 8@$0xffffffffffffffff", X86_64),
        ["f8 rax", "u1 rax>>8", "i1 rsi", "u2 r10", "u4 [table+rdx*4+0]", "u8 rdi", "u8 -1"]
    );
    assert_eq!(
        parsed("-4@%eax 4@8(%ebp) 4@counter 4@%r8d", I386),
        ["i4 eax", "u4 [ebp+8]", "u4 [counter+0]", "u4 ?"]
    );
}

#[test]
fn arm() {
    assert_eq!(
        parsed("8@[sp, 112] 8@[x8] -1@[x0, x1] 4@[x0, x1, lsl 2] -4@w3 -4@5 8@xzr", Aarch64),
        ["u8 [sp+112]", "u8 [x8+0]", "i1 [x0+x1*1+0]", "u4 [x0+x1*4+0]", "i4 x3", "i4 5", "u8 0"]
    );
    assert_eq!(parsed("-4@[sp, #24] 4@fp -4@#-2", Arm), ["i4 [r13+24]", "u4 r11", "i4 -2"]);
}

#[test]
fn riscv_power_and_s390() {
    assert_eq!(
        parsed("8@a0 -4@-20(s0) -4@7 8@x10", Riscv),
        ["u8 a0", "i4 [s0-20]", "i4 7", "u8 a0"]
    );
    assert_eq!(
        parsed("8@30 8@0(9) -4@i5 8@9,10", PowerPc),
        ["u8 r30", "u8 [r9+0]", "i4 5", "u8 [r9+r10*1+0]"]
    );
    assert_eq!(
        parsed("-4@172(%r15) 8@%r2 -4@3 8@0(%r1,%r2)", S390),
        ["i4 [r15+172]", "u8 r2", "i4 3", "u8 [r2+r1*1+0]"]
    );
}

#[test]
fn a_bad_operand_keeps_the_others_in_place() {
    assert_eq!(
        parsed("8@%fs:x@tpoff 3@%rax 8@8(%rsp -4@%edi", X86_64),
        ["u8 ?", "u3 ?", "u8 ?", "i4 rdi"]
    );
    assert_eq!(parsed("8@[x0, #:lo12:sym] 8@x1", Aarch64), ["u8 ?", "u8 x1"]);
    assert!(parsed("  ", X86_64).is_empty());
}

proptest! {
    #[test]
    fn any_text_is_kept_whole_and_spares_the_next_operand(
        text in r"(-?[1248]f?@|%r|ax|x1|sp|[-+$#%,()\[\] éi0-9]|0x|lsl){0,16}",
        architecture in prop::sample::select(vec![X86_64, I386, Aarch64, Arm, Riscv, PowerPc, S390]),
    ) {
        let text = format!("{text} -2@last");
        let arguments = parse_arguments(&text, architecture, 8);
        let rejoined: String = arguments.iter().map(|argument| argument.text.as_str()).collect();
        prop_assert_eq!(rejoined.replace(' ', ""), text.replace(' ', ""));
        prop_assert_eq!(arguments.last().map(|last| last.text.as_str()), Some("-2@last"));
    }
}

//! What a hit means for a call.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    /// A single event.
    Point,
    Begin,
    End,
    /// It returns an error, and its probe tells those apart.
    Fail,
    Unwind,
    /// It has ended at some earlier time. If it was not unwound, it may have returned unseen.
    Abandon {
        was_unwound: bool,
    },
    /// A future's poll returns `Pending`.
    Suspend,
    /// A future is polled again.
    Resume,
    /// Follows a frame across tail calls.
    Tail(Mark),
    /// An exception or a panic starts from this frame.
    Throw,
    /// An exception or a panic is caught, so every frame from this one down is gone.
    Catch,
    /// `setjmp` saves this frame in the buffer that is the argument.
    SetJump,
    /// `longjmp` goes back to the frame in that buffer.
    LongJump,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BracketId(pub u32);

/// What happens to a frame at a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mark {
    /// This function starts, whether it was called or jumped to.
    Enter(FunctionId),
    /// A jump to this function's entry may follow.
    Jump(FunctionId),
    /// A conditional jump was not taken, so the frame is still this function's.
    Stay(FunctionId),
    /// A jump into the middle of this function may follow.
    Join(FunctionId),
    Return(FunctionId),
    /// A call instruction of `length` bytes makes the frame.
    Call {
        bracket: BracketId,
        length: u8,
    },
    /// The caller runs, so the frame is gone. It has just returned if this is its return address.
    Returned(BracketId),
}

//! Small moves that many algorithms share.

use std::future::Future;

use smallvec::SmallVec;

use crate::comm::{Buf, Call, Comm, Rank, Request, Scratch};

pub(super) type Requests = SmallVec<Request, 4>;

/// What becomes of a block without elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Empties {
    Sent,
    Skipped,
}

impl Empties {
    #[inline]
    pub(super) fn moves(self, block: Buf) -> bool {
        self == Empties::Sent || !block.is_empty()
    }
}

/// A number of equal pieces of a buffer, of which the last also takes what is left over.
#[derive(Clone, Copy, Debug)]
pub struct Pieces(pub u64);

impl Pieces {
    pub(super) fn of(self, buf: Buf, index: u64) -> Buf {
        let length = buf.count / self.0;
        buf.slice(index * length..if index + 1 == self.0 { buf.count } else { (index + 1) * length })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Post {
    Send(Rank, Buf),
    Recv(Rank, Buf),
}

/// Posts all in order, and waits for all.
pub(super) fn all_at_once<'a, P: IntoIterator<Item = Post>>(
    comm: &Comm<'a>,
    empties: Empties,
    posts: P,
) -> impl Future<Output = ()> + use<'a, P> {
    let requests = posts.into_iter().filter_map(|post| match post {
        Post::Send(to, data) => empties.moves(data).then(|| comm.isend(to, data)),
        Post::Recv(from, room) => empties.moves(room).then(|| comm.irecv(from, room)),
    });
    comm.wait_all(requests.collect::<Requests>())
}

struct AtMostOne(Option<Request>);

impl AsRef<[Request]> for AtMostOne {
    fn as_ref(&self) -> &[Request] {
        self.0.as_slice()
    }
}

#[inline]
pub(super) fn wait_if_posted<'a>(
    comm: &Comm<'a>,
    request: Option<Request>,
) -> impl Future<Output = ()> + use<'a> {
    comm.wait_all(AtMostOne(request))
}

/// The steps of a loop over blocks, which are alike only if the blocks are.
#[inline]
pub(super) fn block_steps<'a>(
    comm: &Comm<'a>,
    call: &Call,
    steps: u32,
) -> impl Iterator<Item = u32> + use<'a> {
    comm.repeat_if(call.offsets.is_none(), steps)
}

/// A buffer as long as `blocks` of `block`, for [`Comm::scratch`].
#[inline]
pub(crate) fn times(block: Buf, blocks: u32) -> Buf {
    Buf { count: block.count * u64::from(blocks), ..block }
}

/// The other ranks, ascending.
pub(super) fn others(comm: &Comm) -> impl Iterator<Item = Rank> + use<> {
    (0..comm.rank()).chain(comm.rank() + 1..comm.size())
}

/// 1, 2, 4 and so on, below `size`.
pub(super) fn doublings(size: u32) -> impl DoubleEndedIterator<Item = u32> {
    (0..size.next_power_of_two().trailing_zeros()).map(|bit| 1 << bit)
}

/// Combines `theirs` into `mine`, with the lower rank's on the left.
#[inline]
pub(super) fn absorb<'a>(
    comm: &Comm<'a>,
    mine: Buf,
    peer: Rank,
    theirs: Buf,
) -> impl Future<Output = ()> + use<'a> {
    if peer < comm.rank() { comm.reduce(theirs, mine, mine) } else { comm.reduce(mine, theirs, mine) }
}

/// Buffer `index % 2` of two that take turns, cut to the length of `like`.
#[inline]
pub(super) fn slot(pair: &[Scratch; 2], index: u64, like: Buf) -> Buf {
    pair[index as usize % 2].slice(0..like.count)
}

/// Copies `from` to `to` so that the element at `first` comes first and those before it last.
pub(super) async fn rotate(comm: &Comm<'_>, from: Buf, first: u64, to: Buf) {
    let rest = from.count - first;
    comm.copy(from.split_at(first).1, to.slice(0..rest)).await;
    comm.copy(from.slice(0..first), to.split_at(rest).1).await;
}

/// Copies `from` to `to` in another order, given as `(from, to)` pieces. Where only time counts that is one
/// copy, which keeps a rank's events from growing with the number of ranks.
pub(crate) async fn rearrange(comm: &Comm<'_>, from: Buf, to: Buf, pieces: impl Iterator<Item = (Buf, Buf)>) {
    if !comm.follows_data() {
        return comm.copy(from, to).await;
    }
    for (from, to) in pieces {
        comm.copy(from, to).await;
    }
}

/// Two ranges that travel as one message.
#[derive(Clone, Copy)]
pub(super) struct Gapped(pub Buf, pub Buf);

impl Gapped {
    /// Where the message lies: in the one range that is not empty, or else in `spare`.
    pub fn message(self, spare: Buf) -> Buf {
        match self {
            Gapped(only, none) | Gapped(none, only) if none.is_empty() => only,
            Gapped(first, second) => spare.slice(0..first.count + second.count),
        }
    }

    /// Each range, with its part of `message`.
    pub fn parts(self, message: Buf) -> [(Buf, Buf); 2] {
        let (first, second) = message.split_at(self.0.count);
        [(self.0, first), (self.1, second)]
    }

    pub async fn pack(self, comm: &Comm<'_>, spare: Buf) -> Buf {
        for (range, part) in self.parts(self.message(spare)) {
            comm.copy(range, part).await;
        }
        self.message(spare)
    }
}

//! Event-driven pipelines: no child waits for a sibling. Their steps are not uniform, so none is skipped.

use std::collections::VecDeque;

use super::Tree;
use super::steps::{Requests, times};
use crate::comm::{Call, Comm, Request, Segments, SendMode};

/// How many messages may be open towards one neighbour; at least 1 of each kind.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub sends: u32,
    pub receives: u32,
    /// The mode of the sends with which the source of the data fills its window.
    pub first_sends: SendMode,
}

/// The messages to or from one neighbour, which are waited for in order.
#[derive(Clone, Default)]
struct Channel {
    open: VecDeque<Request>,
    done: u64,
}

impl Channel {
    fn posted(&self) -> u64 {
        self.done + self.open.len() as u64
    }

    /// Posts the next segment, if it is below `ready` and the window has room.
    fn post(&mut self, window: u32, ready: u64, post: impl FnOnce(u64) -> Request) -> bool {
        let has_room = self.open.len() < window as usize && self.posted() < ready;
        if has_room {
            self.open.push_back(post(self.posted()));
        }
        has_room
    }
}

/// Waits until the oldest message of some channel is done, and returns that channel and segment.
async fn next_done(comm: &Comm<'_>, channels: &mut [Channel], oldest: &mut Requests) -> Option<(usize, u64)> {
    oldest.clear();
    oldest.extend(channels.iter().filter_map(|channel| channel.open.front().copied()));
    if oldest.is_empty() {
        return None;
    }
    let position = comm.wait_any(oldest).await;
    let (index, channel) =
        channels.iter_mut().enumerate().filter(|(_, channel)| !channel.open.is_empty()).nth(position)?;
    channel.open.pop_front();
    channel.done += 1;
    Some((index, channel.done - 1))
}

impl Windows {
    fn mode_at_source(self, segment: u64) -> SendMode {
        if segment < self.sends.into() { self.first_sends } else { SendMode::Standard }
    }
}

/// The root keeps a window open to each child. Other ranks forward each segment as it arrives.
pub async fn bcast(comm: &Comm<'_>, tree: Tree, segments: Segments, windows: Windows) {
    let (count, mut oldest) = (segments.count(), Requests::new());
    let Some(parent) = tree.parent() else {
        let mut channels = vec![Channel::default(); tree.child_count() as usize];
        let feed = |channel: &mut Channel, child: u32| {
            let send =
                |index| comm.isend_as(windows.mode_at_source(index), tree.child(child), segments.get(index));
            channel.post(windows.sends, count, send);
        };
        for _ in 0..count.min(windows.sends.into()) {
            channels.iter_mut().zip(0..).for_each(|(channel, child)| feed(channel, child));
        }
        while let Some((child, _)) = next_done(comm, &mut channels, &mut oldest).await {
            feed(&mut channels[child], child as u32);
        }
        return;
    };
    let (mut inflow, mut sends) = ([Channel::default()], Vec::new());
    let expect = |inflow: &mut Channel| {
        inflow.post(windows.receives, count, |index| comm.irecv(parent, segments.get(index)))
    };
    while expect(&mut inflow[0]) {}
    while let Some((_, index)) = next_done(comm, &mut inflow, &mut oldest).await {
        expect(&mut inflow[0]);
        sends.extend(tree.children().map(|child| comm.isend(child, segments.get(index))));
    }
    comm.wait_all(sends).await;
}

/// Combines segments in the order of arrival, and sends each up once all children have added to it. Does
/// not keep the order.
pub async fn reduce(comm: &Comm<'_>, call: &Call<'_>, tree: Tree, segment: u64, windows: Windows) {
    let (own, children) = (call.send.segments(segment), tree.child_count() as usize);
    if children == 0 && tree.parent().is_none() {
        return comm.copy(call.send, call.recv).await;
    }
    let (spare, inbox) = (comm.scratch(call.send), comm.scratch(times(call.send, tree.child_count())));
    let sums = own.over(if tree.parent().is_some() { *spare } else { call.recv });
    let room = |child: usize, index: u64| {
        own.over(inbox.split_evenly(children as u32).block(child as u32)).get(index)
    };
    let expect = |channel: &mut Channel, child: usize| {
        channel.post(windows.receives, own.count(), |index| {
            comm.irecv(tree.child(child as u32), room(child, index))
        });
    };
    // One channel for each child, then the one to the parent.
    let (mut channels, mut oldest, mut begun) = (vec![Channel::default(); children + 1], Requests::new(), 0);
    for _ in 0..own.count().min(windows.receives.into()) {
        (0..children).for_each(|child| expect(&mut channels[child], child));
    }
    loop {
        if let Some(parent) = tree.parent() {
            let ready = channels[..children].iter().map(|channel| channel.done).min().unwrap_or(own.count());
            let send = |index| match children {
                0 => comm.isend_as(windows.mode_at_source(index), parent, own.get(index)),
                _ => comm.isend(parent, sums.get(index)),
            };
            while channels[children].post(windows.sends, ready, send) {}
        }
        let Some((child, index)) = next_done(comm, &mut channels, &mut oldest).await else { return };
        if child < children {
            expect(&mut channels[child], child);
            let so_far = if index < begun { sums.get(index) } else { own.get(index) };
            begun = begun.max(index + 1);
            comm.reduce(room(child, index), so_far, sums.get(index)).await;
        }
    }
}

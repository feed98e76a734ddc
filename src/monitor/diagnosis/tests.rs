use super::*;
use crate::control::ChannelState;
use crate::hash::Random;
use std::time::Instant;

fn receive_from(peer: Rank) -> Edge {
    Edge { peer, direction: Direction::Receive, sequence: 1, until_finished: true, listing: None }
}

fn waiting(edges: impl IntoIterator<Item = Edge>) -> WaitState {
    WaitState { edges: edges.into_iter().collect(), ..WaitState::default() }
}

fn saying(state: WaitState) -> Answer {
    Answer::State(state.into())
}

fn sending_to(peer: Rank, posted: u64, reached: u64, finished: u64) -> ChannelState {
    ChannelState { peer, direction: Direction::Send, posted, reached, finished, is_listed: true }
}

/// Searches from `start`, and counts the ranks asked.
fn search(start: Rank, follows_companions: bool, answer: impl Fn(Rank) -> Answer) -> (Verdict, Vec<Rank>) {
    let Answer::State(state) = answer(start) else { panic!("the start must be able to search") };
    let (mut graph, mut asked) = (WaitForGraph::new(start, state, follows_companions), Vec::new());
    loop {
        if let Some(verdict) = graph.verdict(false) {
            return (verdict, asked);
        }
        let rank = graph.next_question().expect("no verdict, yet nobody to ask");
        asked.push(rank);
        graph.hear(rank, answer(rank));
    }
}

fn verdict(answers: &[Answer]) -> Verdict {
    search(0, true, |rank| answers[rank as usize].clone()).0
}

fn root(path: &[Rank], fault: Fault) -> Verdict {
    Verdict::Root { path: path.to_vec(), fault }
}

#[test]
fn the_end_of_a_chain_is_blamed_for_what_it_is_doing() {
    let queued = WaitState { channels: vec![sending_to(2, 1, 0, 0)], ..waiting([]) };
    let ends = [
        (saying(waiting([])), Fault::NotPosted),
        (saying(queued), Fault::NotReached),
        (saying(WaitState { waits_elsewhere: true, ..waiting([]) }), Fault::WaitsElsewhere),
        (Answer::Stopped, Fault::Stopped),
        (Answer::Silent, Fault::Silent),
        (Answer::Unreachable, Fault::Unreachable),
        (Answer::Gone, Fault::Gone),
    ];
    for (end, fault) in ends {
        let chain: Vec<_> = (1..4).map(|next| saying(waiting([receive_from(next)]))).chain([end]).collect();
        assert_eq!(verdict(&chain), root(&[0, 1, 2, 3], fault));
    }
}

#[test]
fn a_peer_that_has_done_its_part_is_not_blamed_or_followed() {
    let finished = WaitState { channels: vec![sending_to(0, 1, 1, 1)], ..waiting([receive_from(3)]) };
    let answers = [waiting([receive_from(1), receive_from(2)]), finished].map(saying);
    let answers = [&answers[..], &[Answer::Silent, saying(waiting([]))]].concat();
    assert_eq!(verdict(&answers), root(&[0, 2], Fault::Silent));
}

#[test]
fn a_peer_in_the_same_exchange_is_followed_only_for_want_of_better() {
    let companion = saying(WaitState { channels: vec![sending_to(0, 1, 1, 0)], ..waiting([receive_from(3)]) });
    let answers =
        |edges: &[Edge]| [saying(waiting(edges.to_vec())), companion.clone(), Answer::Silent, saying(waiting([]))];
    assert_eq!(verdict(&answers(&[receive_from(1), receive_from(2)])), root(&[0, 2], Fault::Silent));
    assert_eq!(verdict(&answers(&[receive_from(1)])), root(&[0, 1, 3], Fault::NotPosted));
}

#[test]
fn a_missing_send_outweighs_a_missing_receive_which_may_be_buffered() {
    let send = Edge { direction: Direction::Send, ..receive_from(1) };
    let answers = [waiting([send, receive_from(2)]), waiting([]), waiting([])].map(saying);
    assert_eq!(verdict(&answers), root(&[0, 2], Fault::NotPosted));
}

#[test]
fn a_rank_that_is_away_from_an_exchange_is_excused_by_a_delayed_peer_that_is_still_in_it() {
    for (delay_ended_s, finished, is_excused) in [(1, 0, true), (3, 0, false), (1, 1, false), (0, 1, false)] {
        let away = WaitState { away: Some(Duration::from_secs(1)), ..waiting([receive_from(2)]) };
        let held_up = Some(Duration::from_secs(delay_ended_s));
        let delayed = WaitState { channels: vec![sending_to(1, 1, 1, finished)], held_up, ..waiting([]) };
        let mut graph = WaitForGraph::new(0, waiting([receive_from(1)]).into(), false);
        graph.patience = Duration::from_secs(2);
        graph.hear(1, saying(away));
        graph.hear(2, saying(delayed));
        let verdict = graph.verdict(false).unwrap();
        assert_eq!((&verdict, graph.is_excused(&verdict)), (&root(&[0, 1], Fault::NotPosted), is_excused));
    }
}

#[test]
fn a_cycle_is_found_whole_also_from_outside() {
    let answers = [1, 2, 3, 1].map(|next| saying(waiting([receive_from(next)])));
    assert_eq!(verdict(&answers), Verdict::Cycle { path: vec![0, 1, 2, 3], back_to: 1 });
}

#[test]
fn two_ranks_at_their_posts_are_no_cycle() {
    let at_post =
        |peer| saying(WaitState { channels: vec![sending_to(peer, 1, 1, 0)], ..waiting([receive_from(peer)]) });
    assert_eq!(verdict(&[at_post(1), at_post(0)]), Verdict::Nobody);
}

#[test]
fn a_rank_that_merely_waits_is_never_blamed() {
    let mut random = Random(6);
    for _ in 0..2000 {
        let size = 2 + random.below(9);
        let waits: Vec<Vec<Rank>> = (0..size)
            .map(|rank| {
                (0..u64::from(rank == 0) + random.below(3))
                    .map(|_| ((rank + 1 + random.below(size - 1)) % size) as Rank)
                    .collect()
            })
            .collect();
        let answers: Vec<_> =
            waits.iter().map(|peers| saying(waiting(peers.iter().copied().map(receive_from)))).collect();
        let path = match verdict(&answers) {
            Verdict::Root { path, .. } => {
                assert!(waits[*path.last().unwrap() as usize].is_empty());
                path
            }
            Verdict::Cycle { path, back_to } => [&path[..], &[path[back_to]]].concat(),
            Verdict::Nobody => panic!("every search ends at a root or a cycle: {waits:?}"),
        };
        assert!(path[0] == 0 && path.windows(2).all(|pair| waits[pair[0] as usize].contains(&pair[1])));
    }
}

const RANKS: Rank = 100_000;

#[test]
fn at_scale_a_cycle_through_every_rank_is_found() {
    let began = Instant::now();
    let (verdict, _) = search(0, true, |rank| saying(waiting([receive_from((rank + 1) % RANKS)])));
    assert_eq!(verdict, Verdict::Cycle { path: (0..RANKS).collect(), back_to: 0 });
    println!("a cycle of {RANKS} ranks: {:?}", began.elapsed());
}

#[test]
fn at_scale_a_stall_is_traced_across_a_grid() {
    // A halo exchange stalls as a wave: a rank that is n hops from the culprit has got n exchanges further.
    const SIDES: [i64; 3] = [50, 50, 40];
    let position = |rank: Rank| [i64::from(rank) % 50, i64::from(rank) / 50 % 50, i64::from(rank) / 2500];
    let hops = |rank: Rank| position(rank).iter().zip(SIDES).map(|(&at, side)| at.min(side - at)).sum::<i64>() as u64;
    let neighbours = |rank: Rank| {
        (0..6).map(move |side| {
            let mut at = position(rank);
            at[side / 2] = (at[side / 2] + [1, -1][side % 2]).rem_euclid(SIDES[side / 2]);
            (at[0] + 50 * at[1] + 2500 * at[2]) as Rank
        })
    };
    let answer = |rank: Rank| {
        let sequence = hops(rank);
        let channels =
            neighbours(rank).map(|peer| sending_to(peer, sequence, sequence, sequence.saturating_sub(1))).collect();
        let edges = neighbours(rank).filter(|_| sequence > 0).map(|peer| Edge { sequence, ..receive_from(peer) });
        saying(WaitState { channels, ..waiting(edges) })
    };
    let (began, furthest) = (Instant::now(), 25 + 50 * 25 + 2500 * 20);
    let (Verdict::Root { path, .. }, asked) = search(furthest, true, answer) else { panic!("no root") };
    assert_eq!((path.len(), path.last()), (71, Some(&0)));
    assert!(asked.len() <= 6 * 70);
    println!("a stall in a grid of {RANKS} ranks: {} questions, {:?}", asked.len(), began.elapsed());
}

//! A persistent radix tree of pages: a clone shares everything, and a write copies one path.
//!
//! It holds the contents of `DeviceMemory`. Two trees are compared by skipping the nodes that they share, so finding
//! what a launch changed takes time in proportion to the change.

use std::sync::OnceLock;

// Unlike the standard one, this `Arc` has no weak count, so a write to an unshared page is not atomic.
use triomphe::Arc;

pub const PAGE_SIZE: usize = 4096;
pub type PageBytes = [u8; PAGE_SIZE];
pub(super) type Loader = Box<dyn Fn(&mut PageBytes) -> bool + Send + Sync>;

/// A write after a clone copies a table of each level, so they are small.
const FAN_BITS: u32 = 6;
const FAN: usize = 1 << FAN_BITS;
static ZEROS: PageBytes = [0; PAGE_SIZE];

/// Covers 48-bit addresses.
pub(super) type Pages = Table<Table<Table<Table<Table<Table<Page>>>>>>;

#[derive(Clone, Default)]
pub(super) enum Page {
    #[default]
    Zero,
    Held(Arc<PageBytes>),
    Deferred(Arc<Deferred>),
}

pub(super) struct Deferred {
    load: Loader,
    loaded: OnceLock<Option<Box<PageBytes>>>,
}

impl Page {
    pub fn holding(bytes: &PageBytes) -> Self {
        Page::Held(Arc::new(*bytes))
    }

    pub fn deferred(load: Loader) -> Self {
        Page::Deferred(Arc::new(Deferred { load, loaded: OnceLock::new() }))
    }

    /// `None` if the page's source fails.
    #[inline]
    pub fn bytes(&self) -> Option<&PageBytes> {
        match self {
            Page::Zero => Some(&ZEROS),
            Page::Held(bytes) => Some(bytes),
            Page::Deferred(page) => {
                let load = || {
                    let mut bytes = Box::new(ZEROS);
                    if (page.load)(&mut bytes) { Some(bytes) } else { None }
                };
                page.loaded.get_or_init(load).as_deref()
            }
        }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> Option<&mut PageBytes> {
        if !matches!(self, Page::Held(_)) {
            self.hold()?;
        }
        match self {
            Page::Held(bytes) => Some(Arc::make_mut(bytes)),
            _ => None,
        }
    }

    #[cold]
    fn hold(&mut self) -> Option<()> {
        *self = Page::Held(Arc::new(*self.bytes()?));
        Some(())
    }
}

/// A level of the tree. Pages are named by number.
pub(super) trait Node: Clone + Default {
    /// How many bits of a page number this level and those below it use.
    const BITS: u32;

    fn get(&self, number: u64) -> &Page;

    fn get_mut(&mut self, number: u64) -> &mut Page;

    /// Drops the pages from `first` to `last`, which count from this node's first page.
    fn clear(&mut self, first: u64, last: u64);

    fn is_same(&self, other: &Self) -> bool;

    /// Appends the numbers of the pages that the two trees, which are not the same, do not share.
    fn differences(&self, other: &Self, base: u64, into: &mut Vec<u64>);
}

impl Node for Page {
    const BITS: u32 = 0;

    #[inline]
    fn get(&self, _: u64) -> &Page {
        self
    }

    #[inline]
    fn get_mut(&mut self, _: u64) -> &mut Page {
        self
    }

    fn clear(&mut self, _: u64, _: u64) {
        *self = Page::Zero;
    }

    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Page::Zero, Page::Zero) => true,
            (Page::Held(a), Page::Held(b)) => Arc::ptr_eq(a, b),
            (Page::Deferred(a), Page::Deferred(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    fn differences(&self, _: &Self, base: u64, into: &mut Vec<u64>) {
        into.push(base);
    }
}

#[derive(Clone, Default)]
pub(super) struct Table<T>(Option<Arc<[T; FAN]>>);

impl<T: Node> Table<T> {
    #[cold]
    fn empty() -> Arc<[T; FAN]> {
        Arc::new(std::array::from_fn(|_| T::default()))
    }
}

impl<T: Node> Node for Table<T> {
    const BITS: u32 = T::BITS + FAN_BITS;

    #[inline]
    fn get(&self, number: u64) -> &Page {
        static ZERO: Page = Page::Zero;
        self.0.as_ref().map_or(&ZERO, |children| children[(number >> T::BITS) as usize % FAN].get(number))
    }

    #[inline]
    fn get_mut(&mut self, number: u64) -> &mut Page {
        let children = Arc::make_mut(self.0.get_or_insert_with(Self::empty));
        children[(number >> T::BITS) as usize % FAN].get_mut(number)
    }

    fn clear(&mut self, first: u64, last: u64) {
        if first == 0 && last == (1 << Self::BITS) - 1 {
            self.0 = None;
        }
        let Some(children) = self.0.as_mut().map(Arc::make_mut) else { return };
        for index in first >> T::BITS..=last >> T::BITS {
            let base = index << T::BITS;
            children[index as usize].clear(first.saturating_sub(base), (last - base).min((1 << T::BITS) - 1));
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        self.0.as_deref().map(std::ptr::from_ref) == other.0.as_deref().map(std::ptr::from_ref)
    }

    fn differences(&self, other: &Self, base: u64, into: &mut Vec<u64>) {
        let [ours, theirs] = [self, other].map(|table| table.0.clone().unwrap_or_else(Self::empty));
        for (index, (a, b)) in ours.iter().zip(theirs.iter()).enumerate().filter(|(_, (a, b))| !a.is_same(b))
        {
            a.differences(b, base + ((index as u64) << T::BITS), into);
        }
    }
}
